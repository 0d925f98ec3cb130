package settings

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// mooncakeNumbers are Mooncake's variables for a number. A later one overrides an earlier.
var mooncakeNumbers = []struct {
	theirs, ours string
	most         uint8
}{
	{"NCCL_IB_GID_INDEX", GID, math.MaxUint8},
	{"MC_GID_INDEX", GID, math.MaxUint8},
	{"MC_IB_TC", TrafficClass, math.MaxUint8},
	{"MC_IB_SL", ServiceLevel, 15},
}

// FromMooncake is [FromUCX] for Mooncake's variables, and the list of devices that its engine is given.
func FromMooncake(getenv func(name string) string, devices, sysfs string) (values map[string]string, ignored []string) {
	if getenv("MC_FORCE_TCP") != "" {
		return map[string]string{Transport: betweenShmAndTCP(nil)}, nil
	}
	values = map[string]string{Transport: HostTransports(sysfs)}
	if names := items(devices); len(names) > 0 {
		ports := slices.DeleteFunc(rdmaPorts(sysfs), func(p rdmaPort) bool { return !p.active || !slices.ContainsFunc(names, p.hasName) })
		usePorts(ports, values)
		for _, name := range names {
			if !slices.ContainsFunc(ports, func(p rdmaPort) bool { return p.hasName(name) }) {
				ignored = append(ignored, fmt.Sprintf("device %q: no RDMA device of that name has an active port", name))
			}
		}
	}
	for _, number := range mooncakeNumbers {
		value := strings.TrimSpace(getenv(number.theirs))
		if _, err := numberUpTo(number.most, value); err == nil {
			values[number.ours] = value
		} else if value != "" {
			ignored = append(ignored, fmt.Sprintf("%s=%q: %v", number.theirs, value, err))
		}
	}
	return values, ignored
}

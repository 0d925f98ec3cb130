// Package verbs is the NIC driver for InfiniBand and RoCE. It loads libibverbs at run time.
package verbs

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/nic"
)

// Options choose the ports, and how their packets are marked.
type Options struct {
	// Devices are named as "mlx5_0", for its first active port, or as "mlx5_0:2". The default is the fastest
	// active ports, all of one link layer.
	Devices []string
	// GID is an index into each port's table of addresses. If it is negative, the best is chosen.
	GID int
	// TrafficClass goes in the IP header on RoCE v2: four times the DSCP, plus the ECN bits. Zero stands for the
	// port's own or the usual one, unless BestEffort is set.
	TrafficClass uint8
	BestEffort   bool
	// ServiceLevel is at most 15.
	ServiceLevel uint8
}

const maxServiceLevel = 15

// Open returns at least one device whose port is up: those named, in that order, or else the chosen ones by name.
func Open(options Options) ([]nic.Device, error) {
	if options.ServiceLevel > maxServiceLevel {
		return nil, errs.New(errs.ErrRange, "service level %d is over %d", options.ServiceLevel, maxServiceLevel)
	}
	if err := load(); err != nil {
		return nil, err
	}
	handles, free, err := listDevices()
	if err != nil {
		return nil, errs.New(errs.ErrNotFound, "no RDMA device, as the kernel's RDMA modules may not be loaded: %w", err)
	}
	defer free()
	var present []port
	for _, handle := range handles {
		present = append(present, queryPorts(handle, options)...)
	}
	chosen, err := choosePorts(present, options.Devices)
	if err != nil {
		return nil, err
	}
	var devices []nic.Device
	var opened cleanup
	for _, port := range chosen {
		d, err := newDevice(port, options)
		if err != nil {
			_ = opened.Close()
			return nil, fmt.Errorf("%s: %w", port.name(), err)
		}
		opened.add(d.Close)
		devices = append(devices, d)
	}
	return devices, nil
}

func choosePorts(present []port, names []string) ([]port, error) {
	if len(present) == 0 {
		return nil, errs.New(errs.ErrNotFound, "no RDMA device: libibverbs lists none, so a NIC, its provider library or /dev/infiniband is missing")
	}
	slices.SortStableFunc(present, func(a, b port) int { // mlx5_2 comes before mlx5_10
		return cmp.Or(cmp.Compare(len(a.device), len(b.device)), cmp.Compare(a.device, b.device))
	})
	if len(names) == 0 {
		return bestPorts(present)
	}
	var chosen []port
	for _, name := range names {
		matches := slices.DeleteFunc(slices.Clone(present), func(p port) bool { return !p.hasName(name) })
		if len(matches) == 0 {
			return nil, errs.New(errs.ErrNotFound, "no RDMA device %q; this host has %s", name, listed(present, ", ", port.name))
		}
		working, err := usable(matches)
		if err != nil && len(matches) == 1 && matches[0].inactive() {
			working = matches // it is used once it comes up
		} else if err != nil {
			return nil, err
		}
		chosen = append(chosen, working[0])
	}
	if _, err := usable(chosen); err != nil {
		return nil, err
	}
	return chosen, nil
}

// bestPorts leaves out slower ports, which would slow a striped transfer and often lead to another network, and
// ports that nobody has given an address.
func bestPorts(present []port) ([]port, error) {
	working, err := usable(present)
	if err != nil {
		return nil, err
	}
	compare := func(a, b port) int {
		return cmp.Or(cmp.Compare(a.gbps(), b.gbps()), prefer(!a.ethernet(), !b.ethernet()),
			prefer(a.ethernet() && a.gid.routable(), b.ethernet() && b.gid.routable()))
	}
	best := slices.MaxFunc(working, compare)
	return slices.DeleteFunc(working, func(p port) bool { return compare(p, best) < 0 }), nil
}

// usable returns at least one port, or says what is wrong with each.
func usable(ports []port) ([]port, error) {
	working := slices.DeleteFunc(slices.Clone(ports), func(p port) bool { return p.unusable != nil })
	if len(working) == 0 {
		return nil, errs.New(errs.ErrNotFound, "no usable RDMA port: %s",
			listed(ports, "; ", func(p port) string { return p.name() + ": " + p.unusable.Error() }))
	}
	return working, nil
}

func (p port) hasName(name string) bool {
	return name == p.device || name == p.device+":"+strconv.Itoa(int(p.number))
}

// prefer orders true above false.
func prefer(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

func listed[T any](items []T, separator string, describe func(T) string) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = describe(item)
	}
	return strings.Join(words, separator)
}

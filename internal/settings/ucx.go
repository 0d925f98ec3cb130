package settings

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ferry-xfer/ferry/internal/base/netwatch"
)

// Sysfs is where the kernel describes this host's NICs.
const Sysfs = "/sys"

// An rdmaPort is a port of an RDMA device, as sysfs has it.
type rdmaPort struct {
	device, number string
	efa, active    bool
}

func (p rdmaPort) name() string { return p.device + ":" + p.number }

func (p rdmaPort) hasName(name string) bool { return name == p.device || name == p.name() }

func rdmaPorts(sysfs string) (ports []rdmaPort) {
	devices, _ := os.ReadDir(filepath.Join(sysfs, "class/infiniband"))
	for _, device := range devices {
		directory := filepath.Join(sysfs, "class/infiniband", device.Name())
		driver, _ := os.Readlink(directory + "/device/driver")
		numbers, _ := os.ReadDir(directory + "/ports")
		for _, number := range numbers {
			state, _ := os.ReadFile(filepath.Join(directory, "ports", number.Name(), "state"))
			ports = append(ports, rdmaPort{device.Name(), number.Name(), filepath.Base(driver) == "efa", strings.Contains(string(state), "ACTIVE")})
		}
	}
	return ports
}

// transportsOf does not add fabric beside rdma as a matter of course, since both would then register every region with
// the same NICs.
func transportsOf(ports []rdmaPort) (names []string) {
	if slices.ContainsFunc(ports, func(p rdmaPort) bool { return !p.efa }) {
		names = append(names, RDMA)
	}
	if slices.ContainsFunc(ports, func(p rdmaPort) bool { return p.efa }) {
		names = append(names, Fabric)
	}
	return names
}

func betweenShmAndTCP(names []string) string {
	return strings.Join(slices.Concat([]string{Shm}, names, []string{TCP}), ",")
}

// HostTransports returns the value of [Transport] that suits the host's NICs: rdma for InfiniBand and RoCE, and fabric
// for EFA, between shm and tcp.
func HostTransports(sysfs string) string { return betweenShmAndTCP(transportsOf(rdmaPorts(sysfs))) }

// ucxNumbers are UCX's variables for a number, without their prefix.
var ucxNumbers = []struct {
	theirs, ours string
	most         uint8
}{{"GID_INDEX", GID, math.MaxUint8}, {"TRAFFIC_CLASS", TrafficClass, math.MaxUint8}, {"SL", ServiceLevel, 15}}

// ucxPrefixes are those of its reliable connections. An earlier one overrides a later.
var ucxPrefixes = []string{"UCX_RC_MLX5_", "UCX_RC_VERBS_", "UCX_RC_", "UCX_IB_"}

// ucxIgnored are the variables that decide whether UCX connects, or by which path, and that are not translated.
var ucxIgnored = []struct{ name, instead string }{
	{"UCX_TLS", "set " + Transport},
	{"UCX_CONFIG_DIR", "put its settings in the environment"},
	{"UCX_IB_ADDR_TYPE", "the ports decide whether packets have a global header"},
	{"UCX_IB_PKEY", "the first partition that both ports share is used"},
	{"UCX_IB_PATH_MTU", "the smaller of the ports' MTUs is used"},
	{"UCX_IB_ROCE_LOCAL_SUBNET", "each pair of NICs is probed"},
	{"UCX_IB_ROCE_SUBNETS", "set " + GID},
	{"UCX_IB_GPU_DIRECT_RDMA", "GPUDirect RDMA is used wherever it works"},
	{"UCX_IB_PCI_RELAXED_ORDERING", "regions always ask for relaxed ordering"},
	{"UCX_TCP_PORT_RANGE", "set " + Listen},
}

// FromUCX returns values for Ferry's variables that do what UCX's ask for. It says what it has ignored, if that may
// matter.
func FromUCX(getenv func(name string) string, sysfs string, interfaces []netwatch.Interface) (values map[string]string, ignored []string) {
	get := func(name string) string {
		value := strings.TrimSpace(getenv(name))
		if strings.EqualFold(value, "auto") || strings.EqualFold(value, "all") {
			return ""
		}
		return value
	}
	values = map[string]string{Transport: HostTransports(sysfs)}
	if slices.Contains(items(strings.ToLower(getenv(Transport))), UCX) { // UCX reads them itself
		return values, nil
	}
	if list := get("UCX_NET_DEVICES"); list != "" {
		ignored = translateDevices(list, sysfs, interfaces, values)
	}
	for _, number := range ucxNumbers {
		i := slices.IndexFunc(ucxPrefixes, func(prefix string) bool { return get(prefix+number.theirs) != "" })
		if i < 0 {
			continue
		}
		name := ucxPrefixes[i] + number.theirs
		if _, err := numberUpTo(number.most, get(name)); err != nil {
			ignored = append(ignored, fmt.Sprintf("%s=%q: %v", name, get(name), err))
		} else {
			values[number.ours] = get(name)
		}
	}
	for _, variable := range ucxIgnored {
		if get(variable.name) != "" {
			ignored = append(ignored, variable.name+": "+variable.instead)
		}
	}
	return values, ignored
}

// translateDevices reads UCX_NET_DEVICES, in which a leading ^ means all but those. As in UCX, devices that are absent or
// down are left out, and a list with no RDMA port means no RDMA.
func translateDevices(list, sysfs string, interfaces []netwatch.Interface, values map[string]string) (ignored []string) {
	list, except := strings.CutPrefix(list, "^")
	names, ports := items(list), rdmaPorts(sysfs)
	ports = slices.DeleteFunc(ports, func(p rdmaPort) bool { return !p.active || slices.ContainsFunc(names, p.hasName) == except })
	usePorts(ports, values)

	var links []string
	for _, i := range interfaces {
		if i.Up && slices.Contains(names, i.Name) != except {
			links = append(links, i.Name)
		}
	}
	if !except || slices.ContainsFunc(interfaces, func(i netwatch.Interface) bool { return slices.Contains(names, i.Name) }) {
		values[Interfaces] = strings.Join(links, ",")
	}
	for _, name := range names {
		if !except && !slices.Contains(links, name) && !slices.ContainsFunc(ports, func(p rdmaPort) bool { return p.hasName(name) }) {
			ignored = append(ignored, fmt.Sprintf("%q in UCX_NET_DEVICES: no active port or interface of that name can reach other hosts", name))
		}
	}
	return ignored
}

// usePorts sets the values by which only these ports carry RDMA.
func usePorts(ports []rdmaPort, values map[string]string) {
	var devices, domains []string
	for _, p := range ports {
		if p.efa {
			domains = append(domains, p.device+"-rdm")
		} else {
			devices = append(devices, p.name())
		}
	}
	values[Transport] = betweenShmAndTCP(transportsOf(ports))
	values[RDMADevices], values[FabricDevices] = strings.Join(devices, ","), strings.Join(domains, ",")
}

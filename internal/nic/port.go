package nic

import (
	"net"
	"net/netip"
	"path/filepath"
	"regexp"
	"sync"
)

// A PortEvent is a change in a device's port.
type PortEvent uint8

// The port events.
const (
	// PortDown says that the port has lost its link or its address. Its queues may take seconds to fail, or never do.
	PortDown PortEvent = iota
	// PortUp follows PortDown, when new queues may work again. The address may have changed meanwhile.
	PortUp
	// PortReaddressed says that a port that is up has another GID, LID or partition. Only new queues use it.
	PortReaddressed
	// PortFatal says that the NIC has failed or been removed. It is the last event.
	PortFatal
)

func (e PortEvent) String() string {
	return [...]string{"the port is down", "the port is up", "the port's address has changed", "the NIC has failed"}[e]
}

// Watchers implements [Device.Watch] for a device that embeds it. The zero value is a port that is up.
type Watchers struct {
	mu          sync.Mutex
	reports     map[*func(PortEvent)]struct{}
	down, fatal bool
}

// Watch implements [Device.Watch].
func (w *Watchers) Watch(report func(PortEvent)) (stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.reports == nil {
		w.reports = make(map[*func(PortEvent)]struct{})
	}
	w.reports[&report] = struct{}{}
	if w.fatal {
		report(PortFatal)
	} else if w.down {
		report(PortDown)
	}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.reports, &report)
	}
}

// Report passes an event on, unless it is no news.
func (w *Watchers) Report(event PortEvent) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.fatal || event != PortFatal && w.down != (event == PortUp) {
		return
	}
	w.down, w.fatal = event == PortDown, event == PortFatal
	for report := range w.reports {
		(*report)(event)
	}
}

var pciAddress = regexp.MustCompile(`/([0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])\b`)

// PCIAddress returns [Info.PCI] for an entry of sysfs, such as /sys/class/infiniband/mlx5_0.
func PCIAddress(entry string) string {
	path, _ := filepath.EvalSymlinks(entry)
	chain := pciAddress.FindAllStringSubmatch(path, -1) // the bridges, and then the device
	if len(chain) == 0 {
		return ""
	}
	return chain[len(chain)-1][1]
}

// Subnet returns [Info.Address] for an address of a network interface. If the interface lacks that address, the subnet
// has no other.
func Subnet(netdev string, ip netip.Addr) netip.Prefix {
	ip = ip.Unmap()
	var addresses []net.Addr
	if found, err := net.InterfaceByName(netdev); err == nil {
		addresses, _ = found.Addrs()
	}
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr() == ip {
			return prefix
		}
	}
	return netip.PrefixFrom(ip, ip.BitLen())
}

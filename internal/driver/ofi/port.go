package ofi

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/ferry-xfer/ferry/internal/nic"
)

// pci falls back on sysfs, since several providers do not name the bus.
func (c candidate) pci() string {
	switch n := c.info.nic; {
	case n != nil && n.busAttr != nil && n.busAttr.busType == fiBusPCI:
		return fmt.Sprintf("%04x:%02x:%02x.%x", n.busAttr.domain, n.busAttr.bus, n.busAttr.device, n.busAttr.function)
	case n != nil && n.deviceAttr != nil && !overSockets(c.provider):
		return nic.PCIAddress("/sys/class/infiniband/" + text(n.deviceAttr.name))
	}
	return nic.PCIAddress("/sys/class/net/" + c.netdev())
}

func (c candidate) gbps() float64 {
	if n := c.info.nic; n != nil && n.linkAttr != nil {
		return float64(n.linkAttr.speed) / 1e9
	}
	return 0
}

func (c candidate) netdev() string {
	link, _ := interfaceWith(c.ip)
	return link.Name
}

// interfaceWith returns the network interface that has an address, or the zero value.
func interfaceWith(ip netip.Addr) (net.Interface, error) {
	if !ip.IsValid() {
		return net.Interface{}, nil
	}
	interfaces, err := net.Interfaces()
	for _, i := range interfaces {
		addresses, err := i.Addrs()
		if err != nil {
			return net.Interface{}, err
		}
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr() == ip {
				return i, nil
			}
		}
	}
	return net.Interface{}, err
}

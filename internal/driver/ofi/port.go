package ofi

import (
	"fmt"

	"github.com/ferry-xfer/ferry/internal/base/netwatch"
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

func (c candidate) netdev() string { return netwatch.Find(c.ip).Name }

// watchLink reports the events of the device's network interface, if it has one, since libfabric has no port events.
func (d *device) watchLink() (stop func()) {
	if d.netdev() == "" {
		return func() {}
	}
	return netwatch.Watch(func() {
		if netwatch.Find(d.ip).Up {
			d.Report(nic.PortUp)
		} else {
			d.Report(nic.PortDown)
		}
	})
}

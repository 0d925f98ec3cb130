package ofi

import (
	"errors"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/nic"
)

// watchLink reports the port events of a device that has an IP address. libfabric has none, so they are those of its
// network interface. Where netlink is refused there are no events, and a dead link shows only by its silence.
func (d *device) watchLink() (stop func()) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return func() {}
	}
	socket := os.NewFile(uintptr(fd), "link events")
	var watcher sync.WaitGroup
	groups := &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR}
	if unix.Bind(fd, groups) == nil {
		watcher.Go(func() {
			// A message is only a reason to look again, so it does not matter if some are cut short or lost.
			for err := error(nil); err == nil || errors.Is(err, unix.ENOBUFS); _, err = socket.Read(make([]byte, 1)) {
				d.reportLink()
			}
		})
	}
	return func() {
		_ = socket.Close()
		watcher.Wait()
	}
}

func (d *device) reportLink() {
	switch link, err := interfaceWith(d.ip); {
	case err != nil: // which says nothing of the link
	case link.Flags&net.FlagRunning != 0:
		d.Report(nic.PortUp)
	default:
		d.Report(nic.PortDown)
	}
}

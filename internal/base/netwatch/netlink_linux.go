package netwatch

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// list asks for all addresses at once. Package net would ask again for each interface, and a host of pods has hundreds.
func list() (all []Interface, _ error) {
	links, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	dump, err := syscall.NetlinkRIB(unix.RTM_GETADDR, unix.AF_UNSPEC)
	if err != nil {
		return nil, err
	}
	addresses := addressesByIndex(dump)
	for _, link := range links {
		if own := addresses[link.Index]; own != nil && link.Flags&net.FlagLoopback == 0 {
			all = append(all, Interface{
				Name: link.Name, Up: link.Flags&net.FlagRunning != 0, Tunnel: link.Flags&net.FlagPointToPoint != 0,
				Megabits: speedOf(os.DirFS("/sys/class/net"), link.Name), Addresses: own,
			})
		}
	}
	return all, nil
}

func addressesByIndex(dump []byte) map[int][]netip.Prefix {
	messages, _ := syscall.ParseNetlinkMessage(dump)
	addresses := make(map[int][]netip.Prefix)
	for _, message := range messages {
		var header unix.IfAddrmsg
		if _, err := binary.Decode(message.Data, binary.NativeEndian, &header); err != nil || message.Header.Type != unix.RTM_NEWADDR {
			continue
		}
		var address netip.Addr
		attributes, _ := syscall.ParseNetlinkRouteAttr(&message)
		for _, a := range attributes {
			// Where there are both, IFA_ADDRESS is the other end's.
			if a.Attr.Type == unix.IFA_LOCAL || (a.Attr.Type == unix.IFA_ADDRESS && !address.IsValid()) {
				address, _ = netip.AddrFromSlice(a.Value)
			}
		}
		if index := int(header.Index); address.IsGlobalUnicast() {
			addresses[index] = append(addresses[index], netip.PrefixFrom(address, int(header.Prefixlen)))
		}
	}
	return addresses
}

// subscribe calls changed for each of the kernel's messages, until its result is closed. That is nil if it has failed.
func subscribe(changed func()) io.Closer {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil
	}
	events := os.NewFile(uintptr(fd), "netlink")
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR
	if unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}) != nil {
		_ = events.Close()
		return nil
	}
	go func() {
		for ignored := make([]byte, 1); ; changed() {
			if _, err := events.Read(ignored); err != nil && !errors.Is(err, unix.ENOBUFS) { // which says that some were dropped
				return
			}
		}
	}()
	return events
}

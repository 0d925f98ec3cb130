package ucp

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/nic"
)

func tcpSockets() (all []socket, err error) {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		descriptor, _ := strconv.Atoi(entry.Name())
		if s, ok := describeSocket(descriptor); ok {
			all = append(all, s)
		}
	}
	return all, err
}

// describeSocket also knows the remote end of a socket that is still connecting, or has been reset, as getpeername does not.
func describeSocket(descriptor int) (s socket, isTCP bool) {
	if protocol, err := unix.GetsockoptInt(descriptor, unix.SOL_SOCKET, unix.SO_PROTOCOL); err != nil || protocol != unix.IPPROTO_TCP {
		return s, false
	}
	var raw [unix.SizeofSockaddrInet6]byte
	var ip []byte // in raw
	var size uint32
	switch local, _ := unix.Getsockname(descriptor); local := local.(type) {
	case *unix.SockaddrInet4:
		s.local, ip, size = netip.AddrPortFrom(netip.AddrFrom4(local.Addr), uint16(local.Port)), raw[4:8], unix.SizeofSockaddrInet4
	case *unix.SockaddrInet6:
		s.local, ip, size = netip.AddrPortFrom(netip.AddrFrom16(local.Addr).Unmap(), uint16(local.Port)), raw[8:24], unix.SizeofSockaddrInet6
	default:
		return s, false
	}
	_, _, failed := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(descriptor), unix.SOL_SOCKET, unix.SO_PEERNAME,
		uintptr(unsafe.Pointer(&raw)), uintptr(unsafe.Pointer(&size)), 0)
	if failed == 0 {
		remote, _ := netip.AddrFromSlice(ip)
		s.remote = netip.AddrPortFrom(remote.Unmap(), binary.BigEndian.Uint16(raw[2:]))
	}
	listens, _ := unix.GetsockoptInt(descriptor, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
	s.descriptor, s.listens = descriptor, listens != 0
	return s, true
}

// replace closes a listener, and keeps its descriptor's number in use.
func replace(listener socket) error {
	if now, _ := describeSocket(listener.descriptor); now != listener { // UCX closes one on which accept fails
		return fmt.Errorf("UCX has stopped listening at %s", listener.local)
	}
	idle, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	defer func() { _ = unix.Close(idle) }()
	_ = unix.Shutdown(listener.descriptor, unix.SHUT_RDWR) // in case a child process has it too
	return os.NewSyscallError("dup3", unix.Dup3(idle, listener.descriptor, unix.O_CLOEXEC))
}

// populate faults the pages in, as pinning them would. It does nothing before Linux 5.14.
func populate(memory nic.Memory, write bool) error {
	advice, verb := uintptr(unix.MADV_POPULATE_READ), "read"
	if write {
		advice, verb = unix.MADV_POPULATE_WRITE, "written"
	}
	before := memory.Address % uintptr(os.Getpagesize())
	if _, _, failed := unix.Syscall(unix.SYS_MADVISE, memory.Address-before, before+uintptr(memory.Size), advice); failed != 0 && canPopulate() {
		return fmt.Errorf("the memory cannot be %s: %w", verb, failed)
	}
	return nil
}

func canPopulate() bool { return unix.Madvise(nil, unix.MADV_POPULATE_READ) == nil }

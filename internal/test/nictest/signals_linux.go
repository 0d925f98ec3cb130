package nictest

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// SignalHandlers returns the kernel's struct sigaction for each of the standard signals.
func SignalHandlers() [][4]uint64 {
	const maskSize = 8
	all := make([][4]uint64, unix.SIGSYS)
	for i := range all {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(i+1), 0, uintptr(unsafe.Pointer(&all[i])), maskSize, 0, 0)
	}
	return all
}

package dl

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// A signalAction is the kernel's struct sigaction, which is only ever handed back to it.
type signalAction [4]uint64

// keepSignalHandlers returns a function that restores the current handlers. UCX, and some of libfabric's
// dependencies, replace them as they load, after which a nil pointer or an interrupt would kill the process.
func keepSignalHandlers() (restore func()) {
	kept := make(map[unix.Signal]signalAction)
	for _, signal := range []unix.Signal{unix.SIGSEGV, unix.SIGBUS, unix.SIGILL, unix.SIGFPE, unix.SIGABRT, unix.SIGHUP, unix.SIGINT, unix.SIGTERM} {
		if action, ok := sigaction(signal, nil); ok {
			kept[signal] = action
		}
	}
	return func() {
		for signal, action := range kept {
			sigaction(signal, &action)
		}
	}
}

func sigaction(signal unix.Signal, action *signalAction) (old signalAction, ok bool) {
	const maskSize = 8
	_, _, err := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(action)), uintptr(unsafe.Pointer(&old)), maskSize, 0, 0)
	return old, err == 0
}

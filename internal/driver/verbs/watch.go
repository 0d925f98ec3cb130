package verbs

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// watch has a goroutine wait on one of the library's descriptors through Go's poller, until u is closed.
// Each time that there is something to read, it calls take until that returns false.
func (u *cleanup) watch(descriptor int32, take func() bool) error {
	if err := unix.SetNonblock(int(descriptor), true); err != nil {
		return os.NewSyscallError("fcntl", err)
	}
	duplicate, err := unix.FcntlInt(uintptr(descriptor), unix.F_DUPFD_CLOEXEC, 0) // the library closes its own
	if err != nil {
		return os.NewSyscallError("fcntl", err)
	}
	file := os.NewFile(uintptr(duplicate), "RDMA events")
	raw, err := file.SyscallConn()
	if err == nil {
		err = file.SetReadDeadline(time.Time{}) // fails if the poller did not take the descriptor
	}
	if err != nil {
		_ = file.Close()
		return err
	}
	var watcher sync.WaitGroup
	watcher.Go(func() {
		_ = raw.Read(func(uintptr) bool {
			for more := true; more; {
				more = take()
			}
			return false
		})
	})
	u.add(func() error {
		defer watcher.Wait()
		return file.Close()
	})
	return nil
}

// Package posixlock closes descriptors without dropping the process's POSIX record locks (fcntl, lockf). The kernel
// drops all of those on a file when any descriptor of it is closed, whoever opened that.
package posixlock

import (
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// period is how often the descriptors that are kept are looked at.
const period = 100 * time.Millisecond

// usage is the flags that decide what a descriptor is good for.
const usage = unix.O_ACCMODE | unix.O_APPEND | unix.O_SYNC | platformUsage

var kept struct {
	sync.Mutex
	descriptors []int
	sweeping    bool
}

// Close closes fd, or keeps it until the process has no lock on its file.
func Close(fd int) error {
	if !Held(fd) {
		return unix.Close(fd)
	}
	kept.Lock()
	defer kept.Unlock()
	kept.descriptors = append(kept.descriptors, fd)
	if !kept.sweeping {
		kept.sweeping = true
		time.AfterFunc(period, sweep)
	}
	return nil
}

// CloseFile is Close for a file that has not been written.
func CloseFile(f *os.File) {
	if Held(int(f.Fd())) {
		time.AfterFunc(period, func() { CloseFile(f) })
	} else {
		_ = f.Close()
	}
}

func sweep() {
	kept.Lock()
	defer kept.Unlock()
	kept.descriptors = slices.DeleteFunc(kept.descriptors, func(fd int) bool {
		if Held(fd) {
			return false
		}
		_ = unix.Close(fd) // its user has gone, so there is nobody to tell
		return true
	})
	kept.sweeping = len(kept.descriptors) > 0
	if kept.sweeping {
		time.AfterFunc(period, sweep)
	}
}

// Reuse returns a descriptor that is being kept, if one is what opening the path would give. So a file that is opened
// again and again under one lock costs no more descriptors.
func Reuse(path string, flags int) (fd int, ok bool) {
	kept.Lock()
	none := len(kept.descriptors) == 0
	kept.Unlock()
	var wanted unix.Stat_t
	if none || unix.Stat(path, &wanted) != nil {
		return -1, false
	}

	kept.Lock()
	defer kept.Unlock()
	for i, fd := range kept.descriptors {
		var stat unix.Stat_t
		has, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		if err == nil && (has^flags)&usage == 0 && unix.Fstat(fd, &stat) == nil && stat.Dev == wanted.Dev && stat.Ino == wanted.Ino {
			kept.descriptors = slices.Delete(kept.descriptors, i, i+1)
			return fd, true
		}
	}
	return -1, false
}

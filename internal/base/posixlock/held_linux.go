package posixlock

import (
	"fmt"
	"os"
	"regexp"

	"golang.org/x/sys/unix"
)

const platformUsage = unix.O_DIRECT | unix.O_NOATIME

// Held reports whether this process has a POSIX record lock on the file.
func Held(fd int) bool {
	// Unlike F_GETLK, this sees the process's own locks. But it names only one lock, which may hide others.
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK {
		return false
	}
	return int(lock.Pid) == os.Getpid() || isListed(fd)
}

// isListed leaves the device out, since the list does not name that as stat does on Btrfs and overlays.
func isListed(fd int) bool {
	var stat unix.Stat_t
	locks, err := os.ReadFile("/proc/locks")
	if err != nil || unix.Fstat(fd, &stat) != nil {
		return true // until the other lock has gone
	}
	return regexp.MustCompile(fmt.Sprintf(`(?m)^\d+: POSIX +\w+ +\w+ +%d \w+:\w+:%d `, os.Getpid(), stat.Ino)).Match(locks)
}

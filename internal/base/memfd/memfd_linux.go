package memfd

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// ErrUnsealed is the error of [Size] for a file that is not safe to map.
var ErrUnsealed = errors.New("it is not a sealed memfd")

// Create returns a file of zeros, whose pages are made when they are first used.
func Create(name string, size int64) (fd int, err error) {
	// The kernel would refuse too, but with SIGXFSZ, which ends a C program.
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_FSIZE, &limit) == nil && uint64(size) > limit.Cur {
		return -1, fmt.Errorf("a memfd of %d bytes is larger than this process's files may be (ulimit -f)", size)
	}
	fd, err = unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return -1, os.NewSyscallError("memfd_create", err)
	}
	if err := unix.Ftruncate(fd, size); err != nil {
		Close(fd)
		return -1, os.NewSyscallError("ftruncate", err)
	}
	return fd, nil
}

// Seal fixes the file's size for good, and adds the given seals.
func Seal(fd, seals int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals|unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	return os.NewSyscallError("sealing a memfd", err)
}

// Size refuses a file whose pages another process could take away, since touching one would be a SIGBUS:
// one that can shrink, or one on hugetlbfs, which can run out.
func Size(fd int) (int64, error) {
	var filesystem unix.Statfs_t
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || seals&unix.F_SEAL_SHRINK == 0 || unix.Fstatfs(fd, &filesystem) != nil || filesystem.Type != unix.TMPFS_MAGIC {
		return 0, ErrUnsealed
	}
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	return stat.Size, os.NewSyscallError("fstat", err)
}

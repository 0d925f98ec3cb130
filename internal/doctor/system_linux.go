package doctor

import (
	"errors"

	"golang.org/x/sys/unix"
)

func isTmpfs(dir string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(dir, &stat) == nil && stat.Type == unix.TMPFS_MAGIC
}

func processRefusesHugePages() bool {
	disabled, _ := unix.PrctlRetInt(unix.PR_GET_THP_DISABLE, 0, 0, 0, 0)
	return disabled == 1
}

// mayLock asks whether the limit allows so many bytes. Pages that cannot be accessed count against it, but take no memory.
func mayLock(size int) bool {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE|unix.MAP_LOCKED)
	if err == nil {
		_ = unix.Munmap(memory)
	}
	return !errors.Is(err, unix.EAGAIN)
}

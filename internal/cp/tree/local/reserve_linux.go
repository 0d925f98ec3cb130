package local

import (
	"os"

	"golang.org/x/sys/unix"
)

// reserveFrom is the size from which reserving pays for its system calls.
const reserveFrom = 1 << 20

// reserve gives a file its blocks ahead of time, which makes writing it a quarter faster on ext4. Elsewhere
// it can be slow, or switch compression off. One that does not fit would fill the disk before it failed.
func reserve(f *os.File, size int64) {
	var disk unix.Statfs_t
	if size >= reserveFrom && unix.Fstatfs(int(f.Fd()), &disk) == nil &&
		disk.Type == unix.EXT4_SUPER_MAGIC && uint64(size/disk.Bsize) < disk.Bavail {
		_ = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size)
	}
}

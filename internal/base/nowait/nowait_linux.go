package nowait

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

// byDevice saves asking about each file, which on a network's file system is a request to the server.
var byDevice sync.Map

var inMemory = &FileSystem{inMemory: true}

// FileSystemOf returns the file system of a regular file on the given device, or nil if it is not known to be local.
// This call itself may wait.
func FileSystemOf(fd int, device uint64) *FileSystem {
	if known, ok := byDevice.Load(device); ok {
		return known.(*FileSystem)
	}
	var stat unix.Statfs_t
	if unix.Fstatfs(fd, &stat) != nil {
		return nil
	}
	var f *FileSystem
	switch uint32(stat.Type) {
	case unix.TMPFS_MAGIC: // is not remembered, since its device number may pass to a file system that does wait
		return inMemory
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC:
		f = new(FileSystem)
	}
	byDevice.Store(device, f)
	return f
}

// alwaysWaits is needed because RWF_NOWAIT covers only the steps before the device's own work.
func alwaysWaits(write bool, flags int) bool {
	return flags&unix.O_DIRECT != 0 || (write && flags&unix.O_DSYNC != 0) // which is a part of O_SYNC
}

func move(write bool, fd int, memory []byte, off int64, couldWait bool) (n int, supported bool) {
	var flags int
	if couldWait {
		flags = unix.RWF_NOWAIT
	}
	var err error
	if write {
		n, err = unix.Pwritev2(fd, [][]byte{memory}, off, flags)
	} else {
		n, err = unix.Preadv2(fd, [][]byte{memory}, off, flags)
	}
	return n, !errors.Is(err, errors.ErrUnsupported)
}

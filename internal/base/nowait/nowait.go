// Package nowait reads and writes regular files only if that needs no wait for a disk or a network. A call that the page
// cache serves takes far less time than handing it to another goroutine.
package nowait

import "sync/atomic"

// A FileSystem is one that is local, so that closing a duplicate descriptor does not wait either. A nil one allows nothing.
type FileSystem struct {
	inMemory bool
	// These are set once it has said that it cannot tell whether a call would wait, as ext4 does of writes.
	refusesReads, refusesWrites atomic.Bool
}

// Allows reports whether Move may succeed on a descriptor with the given flags.
func (f *FileSystem) Allows(write bool, flags int) bool {
	return f != nil && !alwaysWaits(write, flags) && !f.refuses(write).Load()
}

func (f *FileSystem) refuses(write bool) *atomic.Bool {
	if write {
		return &f.refusesWrites
	}
	return &f.refusesReads
}

// Move reads or writes memory at an offset of a descriptor that f allows, and reports whether all of it has been moved.
// If not, some may have been. The caller then moves all of it in the usual way, which finds any error.
func (f *FileSystem) Move(write bool, fd int, memory []byte, off int64) bool {
	n, supported := move(write, fd, memory, off, !f.inMemory)
	if !supported {
		f.refuses(write).Store(true)
	}
	return n == len(memory)
}

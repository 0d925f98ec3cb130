package region

import (
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/store"
)

// A Device is a GPU's memory. As a Batcher it copies to and from staging buffers.
type Device interface {
	store.Batcher
	// Copy makes every move. Each has a device on one side, this or another, and a device or host memory on
	// the other. If lock is set, they are part of a copy for which it pays to take the host's [PageLock].
	// Whatever the result, it returns only once nothing touches their memory.
	Copy(moves []Move, lock bool) error
	// Expose makes the memory, which is not empty, ready for RDMA NICs, or says why it cannot be.
	Expose() (Exposure, error)
	// BusID returns the GPU's PCI address as sysfs spells it, such as "0000:4f:00.0", or "" if the driver does not say.
	// It does not block, and needs no guard.
	BusID() string
}

// A Move is a copy between two local regions.
type Move struct {
	Dst, Src            *Region
	DstOff, SrcOff, Len int64
}

// A PageLock lets devices reach a region's memory by themselves. It is tried for once, under the
// region's guard, and lasts until the region closes.
type PageLock struct {
	once   sync.Once
	held   atomic.Bool
	unlock func() error
	err    error
}

// Take returns why the lock cannot be had, or nil.
func (l *PageLock) Take(lock func() (unlock func() error, err error)) error {
	l.once.Do(func() {
		l.unlock, l.err = lock()
		l.held.Store(l.err == nil)
	})
	return l.err
}

// Held reports whether Take has succeeded.
func (l *PageLock) Held() bool { return l.held.Load() }

// Release comes after the region's guard has closed, and before its memory is freed.
func (l *PageLock) Release() error {
	if !l.held.Swap(false) {
		return nil
	}
	return l.unlock()
}

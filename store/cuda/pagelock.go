package cuda

import (
	"errors"
	"os"
	"sync"

	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
)

// smallestLock is the size of region below which bouncing costs less than locking.
const smallestLock = 64 << 10

// A pageRange is whole pages, of the host's size.
type pageRange struct{ start, end cu.Address }

func pagesOf(start cu.Address, size int64) pageRange {
	page := cu.Address(os.Getpagesize())
	return pageRange{start &^ (page - 1), (start.Plus(size) + page - 1) &^ (page - 1)}
}

// locked is what this package has page-locked. The driver cannot tell that from the program's own locks, but
// ours end when their region closes, so no other region may count on them.
var locked = struct {
	sync.Mutex
	pageRanges map[pageRange]bool // false if unlocking has failed, so that the driver may still have the pages of that time
}{pageRanges: make(map[pageRange]bool)}

// lockPages page-locks host memory, unless its owner has, as PyTorch does for pinned tensors.
func lockPages(d *device, start cu.Address, size int64) (unlock func() error, err error) {
	pages := pagesOf(start, size)
	locked.Lock()
	defer locked.Unlock()
	stale := false
	for other, inUse := range locked.pageRanges {
		if other.start < pages.end && pages.start < other.end {
			if inUse {
				return nil, errors.New("it shares pages with another region that is locked")
			}
			stale = true
		}
	}
	if found, err := d.driver.Find(start); !stale && err == nil && found.Type == cu.HostMemory && found.Holds(start, size) {
		return func() error { return nil }, nil
	}
	if err := d.context.Do(func(c cu.Current) error { return c.Lock(start, size) }); err != nil {
		return nil, err
	}
	locked.pageRanges[pages] = true
	d.retain() // the lock would end with the context
	return func() error {
		locked.Lock()
		err := d.context.Do(func(c cu.Current) error { return c.Unlock(start) })
		locked.pageRanges[pages] = false
		if err == nil {
			delete(locked.pageRanges, pages)
		}
		locked.Unlock()
		return errors.Join(err, d.release())
	}, nil
}

// reserve keeps the staging buffers that are set aside page-locked, while any block is open.
var reserve lockedReserve

type lockedReserve struct {
	mu     sync.Mutex
	blocks int
	// These change only while no block is open.
	buffers *staging.Reserve
	unlocks []func() error
	err     error
}

func (r *lockedReserve) ref(d *device) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.blocks++
	if r.blocks == 1 {
		r.buffers = staging.SetAside()
		r.err = d.context.Do(func(c cu.Current) error { return r.lock(d, c) })
	}
}

func (r *lockedReserve) lock(d *device, c cu.Current) error {
	const size = uintptr(len(staging.Buffer{}))
	for rest := r.buffers.Addresses; len(rest) > 0; {
		// Neighbours are locked as one, since they may share a page where pages are large.
		start, end := rest[0], rest[0]
		for ; len(rest) > 0 && rest[0]-end < uintptr(os.Getpagesize()); rest = rest[1:] {
			end = rest[0] + size
		}
		unlock, err := lockPages(d, cu.Address(start), int64(end-start))
		if err != nil {
			return err
		}
		r.unlocks = append(r.unlocks, unlock)
	}
	// One device is enough to ask: the address is the host's only if each of them can use that.
	return c.CheckReach(cu.Address(r.buffers.Addresses[0]))
}

func (r *lockedReserve) unref() (first error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.blocks--
	if r.blocks > 0 {
		return nil
	}
	for _, unlock := range r.unlocks {
		if err := unlock(); first == nil {
			first = err
		}
	}
	r.unlocks = nil
	return first
}

// reaches reports whether the device of an open block can use host memory as it is.
func (r *lockedReserve) reaches(b *block, memory []byte) bool {
	if !r.buffers.Holds(memory) {
		return false
	}
	if r.err != nil && b.fallback.Load() == nil {
		b.setFallback("page-locking the staging buffers", r.err)
	}
	return r.err == nil
}

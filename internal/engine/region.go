package engine

import (
	"errors"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/procmaps"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/shared"
	"github.com/ferry-xfer/ferry/internal/mem/view"
)

// readMapsFrom is the size from which the kernel is asked whether memory can be written. That takes several times as
// long as the rest of a registration, and a write to a smaller region that is read-only is an error anyway.
const readMapsFrom = 1 << 20

var errRegionClosed = view.ErrRegionClosed

// A Region is an agent's handle on a [region.Region], with what it takes to close it.
type Region struct {
	*region.Region
	agent      *Agent
	shares     map[*Share]struct{} // guarded by agent.mu
	offered    map[*Share]struct{} // those of them that peers may map
	free       func() error
	closeOnce  sync.Once
	retireOnce sync.Once
	exposure
}

// Alloc returns a region of zeroed memory off the Go heap.
func (a *Agent) Alloc(size int64) (*Region, error) {
	if size < 0 {
		return nil, errs.New(errs.ErrRange, "the size is negative")
	}
	block, err := shared.Alloc(int(size))
	if err != nil {
		return nil, err
	}
	if a.regTable.HasNICs() {
		block.PrepareForRegistration()
	}
	bytes := a.hostRegion(block.Memory)
	bytes.Exporter = block
	unlist := region.ListMapped(bytes)
	return a.addListedRegion(bytes, func() error {
		unlist()
		return block.Free()
	})
}

// Register returns a region of the caller's memory, which is only a source if any of it is mapped read-only.
func (a *Agent) Register(memory []byte) (*Region, error) {
	if len(memory) < readMapsFrom {
		return a.RegisterAs(memory, true)
	}
	var maps procmaps.Reader
	defer maps.Close()
	access, _ := maps.Access(uint64(hostmem.Address(memory)), uint64(len(memory)))
	return a.RegisterAs(memory, access != procmaps.ReadOnly)
}

// RegisterAs is Register for a caller that knows whether the memory can be written.
func (a *Agent) RegisterAs(memory []byte, writable bool) (*Region, error) {
	bytes := a.hostRegion(memory)
	bytes.Writable = writable
	unlist := region.ListRegistered(bytes)
	return a.addListedRegion(bytes, func() error {
		unlist()
		return nil
	})
}

// addListedRegion closes a region that cannot be added, since a group may have found it meanwhile.
func (a *Agent) addListedRegion(bytes *region.Region, free func() error) (*Region, error) {
	r, err := a.addRegion(bytes, free)
	if err != nil {
		bytes.Guard.Close()
		return nil, errors.Join(err, free())
	}
	return r, nil
}

// Attach returns a region that owns the store.
func (a *Agent) Attach(store region.Store) (*Region, error) {
	if store == nil {
		return nil, errors.New("the store is nil")
	}
	r := region.New(region.Stored, store.Size(), a)
	if r.Size < 0 {
		return nil, errs.New(errs.ErrRange, "the store's size is %d", r.Size)
	}
	capabilities, err := region.CapabilitiesOf(store)
	if err != nil {
		return nil, err
	}
	r.Store, r.Capabilities = store, capabilities
	r.Writable = !r.ReadOnly
	return a.addRegion(r, store.Close)
}

func (a *Agent) hostRegion(memory []byte) *region.Region {
	r := region.New(region.Host, int64(len(memory)), a)
	r.Memory = slices.Clip(memory)
	return r
}

func (a *Agent) addRegion(bytes *region.Region, free func() error) (*Region, error) {
	if !a.tasks.Acquire() {
		return nil, errAgentClosed
	}
	defer a.tasks.Release()
	if err := a.regTable.Register(bytes); err != nil {
		return nil, err
	}
	if bytes.Registration.MayBeRemapped() {
		a.WatchConditions()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.tasks.Closing() {
		return nil, errors.Join(errAgentClosed, a.regTable.Deregister(bytes))
	}
	r := &Region{Region: bytes, agent: a, free: free}
	a.regions[bytes] = r
	return r, nil
}

// Bytes returns the memory of a host region that is open, or nil.
func (r *Region) Bytes() []byte {
	if !r.Guard.Acquire() {
		return nil
	}
	defer r.Guard.Release()
	return r.Memory
}

// WithBytes calls use with the memory of a host region, under its guard.
func (r *Region) WithBytes(use func([]byte)) error {
	if r.Kind != region.Host {
		return errs.New(errs.ErrRange, "it is not local host memory")
	} else if !r.Guard.Acquire() {
		return errRegionClosed
	}
	defer r.Guard.Release()
	return memcopy.Catch(func() { use(r.Memory) })
}

// Close waits until no request or peer is touching the bytes, and only then frees them.
func (r *Region) Close() (err error) {
	r.closeOnce.Do(func() {
		a := r.agent
		a.mu.Lock()
		r.Guard.StartClose()           // under mu, so that no share is added after this
		shares := make([]*Share, 0, 4) // which seldom leaves the stack
		for s := range r.shares {
			shares = append(shares, s)
		}
		a.mu.Unlock()

		closeShares(shares)
		r.Guard.Close()
		a.revoke(r.keys)
		releaseImportedKeys(r.Region)
		err = errors.Join(a.regTable.Deregister(r.Region), r.PageLock.Release())
		if r.free != nil {
			err = errors.Join(err, r.free())
		}
		r.Memory, r.Store, r.free = nil, nil, nil

		a.mu.Lock()
		delete(a.regions, r.Region)
		a.mu.Unlock()
	})
	return err
}

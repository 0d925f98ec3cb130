package region

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// ErrRemapped is why NICs no longer reach a region.
var ErrRemapped = errors.New("the GPU memory has been remapped since it was registered, and NICs reach it only if it is registered again")

// Registration is a region's memory, as an agent's NICs know it. It may gain NICs while it is in use, but loses none.
type Registration struct {
	Exposure // of host memory, only the address and size
	// Near are the nearest NICs that took it.
	Near wire.RailSet
	// Local has a place for each of the agent's NICs. Those of Rails hold its local keys.
	Local []uint32
	// Guard starts to close once the memory is seen to be remapped. If it may be, NICs use it only under this too.
	Guard guard.Guard

	rails, tried atomic.Uint64
	mu           sync.Mutex // held while registering
	made         []nic.Registration
	ended        bool
}

// MayBeRemapped reports whether CheckRemap has anything to do. A nil registration may not.
func (r *Registration) MayBeRemapped() bool { return r != nil && r.Replaced != nil }

// CheckRemap brings Remapped up to date. It may block, and needs no guard.
func (r *Registration) CheckRemap() {
	if r.MayBeRemapped() && !r.Guard.Closing() && r.Replaced() {
		r.Guard.StartClose()
	}
}

// Remapped reports whether NICs are known to have other memory than the region's. It does not block.
func (r *Registration) Remapped() bool { return r != nil && r.Guard.Closing() }

// Rails returns the NICs that reach the memory.
func (r *Registration) Rails() wire.RailSet { return wire.RailSet(r.rails.Load()) }

// Tried returns those, and the NICs that have refused it.
func (r *Registration) Tried() wire.RailSet { return wire.RailSet(r.tried.Load()) }

// Add registers the memory with a NIC, for this agent's own operations, unless that NIC has been tried.
func (r *Registration) Add(rail int, device nic.Device) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Tried().Has(rail) {
		return nil
	}
	defer r.tried.Or(1 << rail)
	if r.Remapped() {
		return ErrRemapped
	}
	made, err := device.Register(r.Memory, nic.LocalWrite)
	if err != nil {
		return err
	}
	r.Local[rail], r.made = made.Local(), append(r.made, made)
	r.rails.Or(1 << rail)
	return nil
}

// Deregister ends it, and its exposure, once nothing uses it. A second call does nothing.
func (r *Registration) Deregister() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return nil
	}
	r.ended = true
	for _, made := range r.made {
		err = errors.Join(err, made.Close())
	}
	if r.Close != nil {
		err = errors.Join(err, r.Close())
	}
	return err
}

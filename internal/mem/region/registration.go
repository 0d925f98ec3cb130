package region

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// Registration is a region's memory, as an agent's NICs know it. It may gain NICs while it is in use, but loses none.
type Registration struct {
	Exposure // of host memory, only the address and size
	// Near are the nearest NICs that took it.
	Near wire.RailSet
	// Local has a place for each of the agent's NICs. Those of Rails hold its local keys.
	Local []uint32

	rails, tried atomic.Uint64
	mu           sync.Mutex // held while registering
	made         []nic.Registration
}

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
	made, err := device.Register(r.Memory, nic.LocalWrite)
	if err != nil {
		return err
	}
	r.Local[rail], r.made = made.Local(), append(r.made, made)
	r.rails.Or(1 << rail)
	return nil
}

// Deregister ends it, and its exposure, once nothing uses it or adds to it.
func (r *Registration) Deregister() (err error) {
	for _, made := range r.made {
		err = errors.Join(err, made.Close())
	}
	if r.Close != nil {
		err = errors.Join(err, r.Close())
	}
	return err
}

// Package reg is how regions and shares look to RDMA cards: a region is pinned once for its own agent's
// operations, a share may have keys for its peers', and a chunk between the two becomes a batch.
package reg

import (
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/nic"
)

// Rails are an agent's cards.
type Rails []nic.Device

// A Set is registrations that end together.
type Set []nic.Registration

// Close ends them all.
func (s Set) Close() (err error) {
	for _, r := range s {
		err = errors.Join(err, r.Close())
	}
	return err
}

// registerOnEach returns one registration for each rail, or none.
func (rails Rails) registerOnEach(memory nic.Memory, access nic.Access) (Set, error) {
	var set Set
	for _, device := range rails {
		r, err := device.Register(memory, access)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("%s: %w", device.Info().Name, err), set.Close())
		}
		set = append(set, r)
	}
	return set, nil
}

// Register registers memory for this agent's own operations. No peer can reach it that way.
func (rails Rails) Register(memory nic.Memory, access nic.Access) (*region.Registration, Set, error) {
	set, err := rails.registerOnEach(memory, access)
	if err != nil {
		return nil, nil, err
	}
	pinned := &region.Registration{Exposure: region.Exposure{Memory: memory}}
	for _, r := range set {
		pinned.Local = append(pinned.Local, r.Local())
	}
	return pinned, set, nil
}

// KeysOutliveClose reports whether keys on any of the rails can outlive their registrations.
func (rails Rails) KeysOutliveClose() bool {
	for _, device := range rails {
		if device.Info().KeysOutliveClose {
			return true
		}
	}
	return false
}

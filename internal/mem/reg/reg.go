// Package reg registers memory with RDMA NICs. A [Table] registers an agent's regions for its own operations, and makes
// remote keys for its shares. A [Cache] registers other agents' regions for a group. [Fill] turns a chunk into a batch
// of NIC operations.
package reg

import (
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry/internal/nic"
)

// Rails are an agent's NICs.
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

// KeysOutliveClose reports whether keys on any of the rails can outlive their registrations.
func (rails Rails) KeysOutliveClose() bool {
	for _, device := range rails {
		if device.Info().KeysOutliveClose {
			return true
		}
	}
	return false
}

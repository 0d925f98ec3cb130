package engine

import (
	"slices"

	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file keeps NICs off GPU memory that its owner has unmapped, as vLLM does when it sleeps. They would go on reading
// and writing the old allocations, and succeed. The region is staged from then on, which follows its addresses.
//
// This agent's own copies and new shares ask the driver first. A peer's NIC runs no code here, so a timer asks too.

// checkRemaps may block on a GPU's driver.
func checkRemaps(l *list.List) {
	for _, r := range l.Regions() {
		r.Registration.CheckRemap()
	}
}

func isRemapped(r *region.Region) bool { return r.Registration.Remapped() }

// retireRemapped takes remapped regions from peers' NICs and from the agent's own, which frees the old allocations.
func (a *Agent) retireRemapped() {
	var watched []*Region
	a.mu.Lock()
	for _, r := range a.regions {
		if r.Registration.MayBeRemapped() {
			watched = append(watched, r)
		}
	}
	a.mu.Unlock()
	for _, r := range watched {
		r.Registration.CheckRemap()
		if isRemapped(r.Region) && r.Guard.Acquire() {
			r.retire()
			r.Guard.Release()
		}
	}
}

// retire is repeated until the region closes, since a share that had been given keys may be published after it.
func (r *Region) retire() {
	a := r.agent
	var shares []*Share
	a.mu.Lock()
	for s := range r.shares {
		shares = append(shares, s)
	}
	a.mu.Unlock()
	for _, s := range shares {
		if s.exposed != nil { // its layout names the keys
			s.Close()
		} else {
			a.revoke(s.keys)
		}
	}
	// Only now, or a frame on one of those shares could validate the keys again.
	r.exposing.Lock()
	r.Exposed.Store(false)
	a.revoke(r.keys)
	r.exposing.Unlock()

	r.retireOnce.Do(func() {
		a.config.Logger.Warn("a region will be staged", "bytes", r.Size, "reason", region.ErrRemapped)
		r.Registration.Guard.Close()
		if err := r.Registration.Deregister(); err != nil {
			a.config.Logger.Error("memory could not be deregistered", "bytes", r.Size, "cause", err)
		}
	})
}

// hasLostKeys reports whether the share's keys have been revoked, or are about to be, though it may be open.
func (s *Share) hasLostKeys() bool {
	return s.descriptor.Keys != nil && slices.ContainsFunc(s.list.Regions(), isRemapped)
}

// describe returns the share's descriptor as it is now. Call it after addKeyHolder.
func (s *Share) describe() *wire.Descriptor {
	if !s.hasLostKeys() {
		return &s.descriptor
	}
	d := s.descriptor
	d.Keys, d.Unkeyed, d.Pulls = nil, region.ErrRemapped.Error(), false
	return &d
}

// noteLostKeys keeps the reply to a frame from validating keys that have been revoked.
func (r *responder) noteLostKeys(id uint16, wanted []wire.Extent) {
	for i, e := range wanted {
		if i > 0 && e.Share == wanted[i-1].Share {
			continue
		}
		if s := r.findShare(e.Share); s != nil && s.hasLostKeys() {
			r.slot(id).flags = wire.FlagUnkeyed
		}
	}
}

// guardRegistrations adds the guards of those that may be remapped to a chunk's. It reports whether none has been.
func guardRegistrations(v *view.View) bool {
	for _, e := range v.Extents {
		if r := e.Region.Registration; r.MayBeRemapped() {
			if r.Remapped() {
				return false
			}
			v.Guards.Add(&r.Guard)
		}
	}
	return true
}

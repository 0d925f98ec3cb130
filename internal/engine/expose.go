package engine

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/reg"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file is the owner's side of exposed regions. Each has read-only keys to all its bytes, until it closes. A share of
// such regions has no keys, but a layout, which says where its bytes lie in them.

// unkeyedBecauseExposed is for a writer that cannot be read in its turn.
const unkeyedBecauseExposed = "it lies in exposed regions, which only their owner writes"

// exposure is part of a local region. Its other fields are set once, before [region.Region.Exposed].
type exposure struct {
	exposing sync.Mutex
	keys     *reg.ShareKeys
	entry    wire.ExposedRegion
}

// Expose makes the region's keys. It does nothing if the agent's NICs cannot serve it.
func (r *Region) Expose() error {
	if r.Kind == region.Remote {
		return errs.New(errs.ErrRange, "the region is a peer's, and only its owner can expose it")
	}
	if !r.Guard.Acquire() {
		return errRegionClosed
	}
	defer r.Guard.Release()
	r.exposing.Lock()
	defer r.exposing.Unlock()
	if r.Exposed.Load() || r.Registration == nil || r.Size > list.MaxEncodedOffset {
		return nil
	}
	r.Registration.CheckRemap()
	keys := r.agent.regTable.MakeKeys(list.Range(r.Region, 0, r.Size), true, false)
	switch err := keys.Fallback(); {
	case errors.Is(err, errs.ErrLimit) || errors.Is(err, errRegionClosed):
		return err
	case err != nil:
		r.agent.config.Logger.Warn("a region cannot be exposed", "bytes", r.Size, "reason", err)
		return nil
	}
	d := wire.Descriptor{ID: randomID(), Size: r.Size, Readable: true}
	keys.Describe(&d)
	r.keys, r.entry = keys, wire.NewExposedRegion(d)
	r.Exposed.Store(true)
	return nil
}

func randomID() uint64 {
	var id [8]byte
	rand.Read(id[:])
	return binary.LittleEndian.Uint64(id[:])
}

func isExposed(l *list.List) bool {
	return !slices.ContainsFunc(l.Regions(), func(r *region.Region) bool { return !r.Exposed.Load() || isRemapped(r) })
}

// handlesOf returns those of a list's regions, or nil if one has been closed.
func (a *Agent) handlesOf(l *list.List) []*Region {
	a.mu.Lock()
	defer a.mu.Unlock()
	regions := make([]*Region, len(l.Regions()))
	for i, bytes := range l.Regions() {
		regions[i] = a.regions[bytes]
		if regions[i] == nil {
			return nil
		}
	}
	return regions
}

// useExposedRegions reports whether the share can do without keys. If it may be read, it gets a layout of at most limit bytes.
func (s *Share) useExposedRegions(limit int) bool {
	if s.descriptor.Size == 0 || !isExposed(s.list) {
		return false
	}
	shared := s.list.Cut(list.ByteRange{Len: s.descriptor.Size}) // an empty piece gives no key to its region
	regions := s.agent.handlesOf(shared)
	if regions == nil || len(regions) > list.MaxEncodedRegions {
		return false
	}
	if s.descriptor.Readable {
		entries := make([]wire.ExposedRegion, len(regions))
		for i, r := range regions {
			entries[i] = r.entry
		}
		layout := wire.AppendExposedRegions(nil, entries)
		if len(layout)+shared.MaxEncodedSize() > limit {
			return false
		}
		layout = shared.Encode(layout)
		s.exposed, s.descriptor.Exposed = regions, int64(len(layout))
		s.layout = list.Concat([]*list.List{cmp.Or(s.layout, list.Empty), s.agent.listOf(layout)})
	}
	s.descriptor.Unkeyed = unkeyedBecauseExposed
	return true
}

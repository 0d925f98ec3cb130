package addr

import (
	"errors"
	"slices"

	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A Snapshot is what a peer needs to reach some or all of a registry's memory.
type Snapshot struct {
	Generation uint64 // the registry's, when the snapshot was taken
	Complete   bool   // it has every shared registration
	Shared     []SharedRange
	// Omitted are the other shared registrations that overlap those. They let the peer tell what has been deregistered.
	Omitted []OmittedRange
}

// A SharedRange is a registration, with the descriptor of its share.
type SharedRange struct {
	Kind Kind
	Row
	Descriptor wire.Descriptor
}

// An OmittedRange is a registration that a partial snapshot gives no access to.
type OmittedRange struct {
	Kind Kind
	Row
	Since uint64 // the generation from which snapshots have given access to it
}

// Snapshot describes all the memory that is shared now.
func (r *Registry) Snapshot() *Snapshot {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.snapshot(r.all(), true)
}

// PartialSnapshot is Snapshot for some registrations.
func (r *Registry) PartialSnapshot(kind Kind, rows []Row) (*Snapshot, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entries := make([]*entry, len(rows))
	for i, row := range rows {
		entries[i] = r.latest(kind, row)
		if entries[i] == nil || !entries[i].isShared() {
			return nil, notRegistered(i, kind, row)
		}
	}
	return r.snapshot(entries, false), nil
}

func (r *Registry) snapshot(entries []*entry, complete bool) *Snapshot {
	s := &Snapshot{Generation: r.generation, Complete: complete}
	named := make(map[*entry]bool)
	for _, e := range entries {
		if e.isShared() && r.makeShare(e) {
			s.Shared, e.exported = append(s.Shared, SharedRange{e.kind, e.Row, e.share.Descriptor()}), true
		}
		if !complete {
			named[e] = true
		}
	}
	for i := 0; !complete && i < len(entries); i++ {
		for e := range r.active.overlapping(entries[i]) {
			if e.isShared() && !named[e] {
				s.Omitted, named[e] = append(s.Omitted, OmittedRange{e.kind, e.Row, e.sharedSince}), true
			}
		}
	}
	return s
}

// makeShare reports whether the entry has a share. It cannot get one if the agent has closed, or a condition does not hold.
func (r *Registry) makeShare(e *entry) bool {
	if e.share == nil {
		var err error
		options := engine.ShareOptions{Readable: true, Writable: e.region.Writable, Mappable: r.isMappable(e)}
		e.share, err = r.agent.Share(list.Range(e.region.Region, 0, e.region.Size), options)
		if err != nil {
			r.log.Warn("a registration is left out of the metadata", "descriptor", e.Row, "cause", err)
		} else if why := e.share.Fallback(); r.fallbacks.IsNew(why) {
			r.log.Warn("peers cannot reach a registration zero-copy", "descriptor", e.Row, "reason", why)
		}
	}
	return e.share != nil
}

// A Remote is the table of a peer's registrations. Its methods are safe for concurrent use.
type Remote struct {
	Table
	peer *engine.Peer
}

// NewRemote returns an empty table. The peer need not have answered yet.
func NewRemote(peer *engine.Peer) *Remote {
	return &Remote{Table{empty: peer.OpenDescriptor(wire.Descriptor{Readable: true, Writable: true})}, peer}
}

// Load adds a snapshot. Snapshots may come in any order. It drops what the owner has deregistered, which could hide a
// later registration.
func (r *Remote) Load(s *Snapshot) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.Generation < r.generation {
		return
	}
	loaded := make([]*entry, len(s.Shared))
	for i, shared := range s.Shared {
		loaded[i] = r.loadRange(shared, s.Generation)
	}
	for _, other := range s.Omitted {
		if known := r.latest(other.Kind, other.Row); known != nil && known.generation >= other.Since {
			known.generation = max(known.generation, s.Generation)
		}
	}
	var maybeStale []*entry // the snapshot would have these, if they were still registered
	if s.Complete {
		r.generation, maybeStale = s.Generation, r.all()
	} else {
		for _, e := range loaded {
			maybeStale = slices.AppendSeq(maybeStale, r.active.overlapping(e))
		}
	}
	for _, e := range maybeStale {
		if e.generation < s.Generation && r.latest(e.kind, e.Row) == e {
			r.remove(e)
		}
	}
}

// loadRange returns the active entry for a range's row.
func (r *Remote) loadRange(shared SharedRange, generation uint64) *entry {
	if known := r.latest(shared.Kind, shared.Row); known != nil {
		if known.generation > generation || known.region.ShareID == shared.Descriptor.ID {
			known.generation = max(known.generation, generation)
			return known
		}
		r.remove(known)
	}
	e := &entry{
		kind: shared.Kind, Row: shared.Row, region: r.peer.OpenDescriptor(shared.Descriptor),
		base: shared.Addr, end: shared.Addr + shared.Len, generation: generation,
	}
	r.add(e)
	return e
}

// Close empties the table, and fails the lists and transfers that were made from it. The peer stays connected.
func (r *Remote) Close() error {
	r.mu.Lock()
	entries := r.all()
	r.rows, r.active = nil, index{}
	r.mu.Unlock()
	return errors.Join(closeEntries(entries), r.empty.Close())
}

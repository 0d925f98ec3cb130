package addr

import (
	"errors"
	"slices"

	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A Snapshot is what a peer needs to reach some or all of a registry's memory.
type Snapshot struct {
	Edition uint64 // the registry's, when the snapshot was taken
	Whole   bool   // it has every shared registration
	Shared  []SharedRange
	// Withheld are the other shared registrations that overlap those. They let the peer tell what has been deregistered.
	Withheld []WithheldRange
}

// A SharedRange is a registration, with the descriptor of its share.
type SharedRange struct {
	Kind Kind
	Row
	Descriptor wire.Descriptor
}

// A WithheldRange is a registration that a partial snapshot gives no access to.
type WithheldRange struct {
	Kind Kind
	Row
	Since uint64 // the edition in which its share was made
}

// Snapshot describes all the memory that is shared now.
func (r *Registry) Snapshot() *Snapshot {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.describe(r.all(), true)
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
	return r.describe(entries, false), nil
}

func (r *Registry) describe(entries []*entry, whole bool) *Snapshot {
	s := &Snapshot{Edition: r.edition, Whole: whole}
	named := make(map[*entry]bool)
	for _, e := range entries {
		if e.isShared() {
			s.Shared, e.told = append(s.Shared, SharedRange{e.kind, e.Row, e.share.Descriptor()}), true
		}
		if !whole {
			named[e] = true
		}
	}
	for i := 0; !whole && i < len(entries); i++ {
		for e := range r.inForce.overlapping(entries[i]) {
			if e.isShared() && !named[e] {
				s.Withheld, named[e] = append(s.Withheld, WithheldRange{e.kind, e.Row, e.sharedSince}), true
			}
		}
	}
	return s
}

// A Remote is the table of a peer's registrations. Its methods are safe for concurrent use.
type Remote struct {
	Table
	peer *engine.Peer
}

// NewRemote returns an empty table. The peer need not have answered yet.
func NewRemote(peer *engine.Peer) *Remote {
	return &Remote{Table{blank: peer.OpenDescriptor(wire.Descriptor{Readable: true, Writable: true})}, peer}
}

// Load takes snapshots in any order. What the owner has deregistered is dropped, lest it hide what has taken its place.
func (r *Remote) Load(s *Snapshot) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.Edition < r.edition {
		return
	}
	told := make([]*entry, len(s.Shared))
	for i, shared := range s.Shared {
		told[i] = r.learnRange(shared, s.Edition)
	}
	for _, other := range s.Withheld {
		if known := r.latest(other.Kind, other.Row); known != nil && known.edition >= other.Since {
			known.edition = max(known.edition, s.Edition)
		}
	}
	var suspects []*entry // those that it would have named, if they were still registered
	if s.Whole {
		r.edition, suspects = s.Edition, r.all()
	} else {
		for _, e := range told {
			suspects = slices.AppendSeq(suspects, r.inForce.overlapping(e))
		}
	}
	for _, e := range suspects {
		if e.edition < s.Edition && r.latest(e.kind, e.Row) == e {
			r.remove(e)
		}
	}
}

// learnRange returns the entry that is in force for a range's row.
func (r *Remote) learnRange(shared SharedRange, edition uint64) *entry {
	if known := r.latest(shared.Kind, shared.Row); known != nil {
		if known.edition > edition || known.region.ShareID == shared.Descriptor.ID {
			known.edition = max(known.edition, edition)
			return known
		}
		r.remove(known)
	}
	e := &entry{
		kind: shared.Kind, Row: shared.Row, region: r.peer.OpenDescriptor(shared.Descriptor),
		base: shared.Addr, end: shared.Addr + shared.Len, edition: edition,
	}
	r.add(e)
	return e
}

// Close empties the table, and fails the lists and transfers that were made from it. The peer stays connected.
func (r *Remote) Close() error {
	r.mu.Lock()
	entries := r.all()
	r.rows, r.inForce = nil, index{}
	r.mu.Unlock()
	return errors.Join(closeEntries(entries), r.blank.Close())
}

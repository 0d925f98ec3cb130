package nixl

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A remote is an agent whose metadata has been added.
type remote struct {
	peer *engine.Peer
	run  wire.InstanceID
	table
}

// AddRemote adds to what is known of an agent, and returns its name. What is known outlasts a loss, since the same run
// may come back. It waits on the network only if another agent of that name is known and is not lost: until that one
// has gone or been silent for its tenure, or answers, which is ErrExists.
func (a *Agent) AddRemote(ctx context.Context, blob []byte) (string, error) {
	m, err := parseMetadata(blob)
	if err != nil {
		return "", err
	}
	if m.name == a.engine.Name() {
		return "", errs.New(errs.ErrRange, "the metadata has this agent's own name, %q", m.name)
	}
	for added := false; !added && err == nil; {
		a.mu.Lock()
		old, known := a.remotes[m.name], len(a.remotes)
		a.mu.Unlock()
		if old == nil && known >= engine.DefaultLimits.Peers {
			err = errs.New(errs.ErrLimit, "%d remote agents are known; remove some first", engine.DefaultLimits.Peers)
		} else if old != nil && old.run != m.run {
			err = a.awaitEnd(ctx, old)
		}
		if err == nil {
			added, err = a.supersede(old, m)
		}
	}
	return m.name, err
}

// supersede adds the metadata, unless old is no longer what is known by its name.
func (a *Agent) supersede(old *remote, m *metadata) (added bool, err error) {
	peer, err := a.engine.ConnectAsync(m.ticket, m.name)
	if err != nil {
		return false, err
	}
	a.mu.Lock()
	if a.remotes[m.name] != old {
		a.mu.Unlock()
		return false, nil
	}
	r := old
	if r == nil || r.peer != peer {
		r = &remote{peer: peer, run: m.run}
		r.blank = peer.OpenDescriptor(wire.Descriptor{Readable: true, Writable: true})
	}
	r.learn(m) // first, so that nobody finds the agent without its registrations
	a.remotes[m.name] = r
	a.mu.Unlock()
	if old != nil && old != r {
		err = old.forget()
	}
	return true, err
}

// learn takes metadata in any order. What the owner has deregistered is dropped, lest it hide what has taken its place.
func (r *remote) learn(m *metadata) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m.edition < r.edition {
		return
	}
	told := make([]*entry, len(m.ranges))
	for i, shared := range m.ranges {
		told[i] = r.learnRange(shared, m.edition)
	}
	for _, other := range m.withheld {
		if known := r.latest(other.kind, other.Row); known != nil && known.edition >= other.since {
			known.edition = max(known.edition, m.edition)
		}
	}
	var suspects []*entry // those that it would have named, if they were still registered
	if m.whole {
		r.edition, suspects = m.edition, r.all()
	} else {
		for _, e := range told {
			suspects = slices.AppendSeq(suspects, r.inForce.overlapping(e))
		}
	}
	for _, e := range suspects {
		if e.edition < m.edition && r.latest(e.kind, e.Row) == e {
			r.remove(e)
		}
	}
}

// learnRange returns the entry that is in force for a range's row.
func (r *remote) learnRange(shared sharedRange, edition uint64) *entry {
	if known := r.latest(shared.kind, shared.Row); known != nil {
		if known.edition > edition || known.region.ShareID == shared.grant.ID {
			known.edition = max(known.edition, edition)
			return known
		}
		r.remove(known)
	}
	e := &entry{
		kind: shared.kind, Row: shared.Row, region: r.peer.OpenDescriptor(shared.grant),
		base: shared.Addr, end: shared.Addr + shared.Len, edition: edition,
	}
	r.add(e)
	return e
}

// RemoveRemote forgets an agent, and fails the transfers and lists that were made for it. The link stays, since that
// agent may be using it the other way.
func (a *Agent) RemoveRemote(name string) error {
	a.mu.Lock()
	r := a.remotes[name]
	delete(a.remotes, name)
	a.mu.Unlock()
	if r == nil {
		return notAdded(name)
	}
	return r.forget()
}

// discard is RemoveRemote at the agent's own request, which does nothing to another of its name.
func (a *Agent) discard(name string, run []byte) error {
	a.mu.Lock()
	r := a.remotes[name]
	if r == nil || !bytes.Equal(r.run[:], run) {
		a.mu.Unlock()
		return nil
	}
	delete(a.remotes, name)
	a.mu.Unlock()
	return r.forget()
}

func (r *remote) forget() error {
	r.mu.Lock()
	entries := r.all()
	r.rows, r.inForce = nil, index{}
	r.mu.Unlock()
	return errors.Join(closeEntries(entries), r.blank.Close())
}

func (a *Agent) remote(name string) (*remote, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if r := a.remotes[name]; r != nil {
		return r, nil
	}
	return nil, notAdded(name)
}

func notAdded(name string) error {
	return errs.New(errs.ErrNotFound, "the metadata of agent %.64q has not been added", name)
}

// Check fails unless the agent is known, is not lost at present, and has registrations that cover the rows.
func (a *Agent) Check(name string, kind Kind, rows []Row) error {
	if name == a.engine.Name() {
		_, err := a.local.resolve(kind, rows)
		return err
	}
	r, err := a.remote(name)
	if err != nil {
		return err
	}
	if err := r.peer.Err(); err != nil {
		return err
	}
	_, err = r.resolve(kind, rows)
	return err
}

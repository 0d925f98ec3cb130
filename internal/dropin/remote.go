package dropin

import (
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/errs"
)

// A remote is an agent whose metadata has been added.
type remote struct {
	peer *engine.Peer
	table
}

// AddRemote adds to what is known of an agent, and returns its name. It does not wait on the network. Metadata of
// another run of that agent, or that comes after the peer was lost, takes the place of all that was known.
func (a *Agent) AddRemote(blob []byte) (string, error) {
	m, err := parseMetadata(blob)
	if err != nil {
		return "", err
	}
	if m.name == a.engine.Name() {
		return "", errs.New(errs.ErrRange, "the metadata has this agent's own name, %q", m.name)
	}
	a.mu.Lock()
	crowded := a.remotes[m.name] == nil && len(a.remotes) >= engine.DefaultLimits.Peers
	a.mu.Unlock()
	if crowded {
		return "", errs.New(errs.ErrLimit, "%d remote agents are known; remove some first", engine.DefaultLimits.Peers)
	}
	peer, err := a.engine.Approach(m.ticket, m.name)
	if err != nil {
		return "", err
	}
	a.mu.Lock()
	old := a.remotes[m.name]
	r := old
	if r == nil || r.peer != peer {
		r = &remote{peer: peer}
	}
	r.learn(m) // first, so that nobody finds the agent without its registrations
	a.remotes[m.name] = r
	a.mu.Unlock()
	if old != nil && old != r {
		err = old.forget()
	}
	return m.name, err
}

// learn takes metadata in any order. What the owner has deregistered is dropped, lest it hide what has taken its place.
func (r *remote) learn(m *metadata) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m.edition < r.edition {
		return
	}
	var suspects []*entry // those that it would tell of, if they were still registered
	for i := 0; m.apart && i < len(m.ranges); i++ {
		suspects = append(suspects, r.overlapping(m.ranges[i].kind, m.ranges[i].Row)...)
	}
	for _, shared := range m.ranges {
		switch known := r.at(shared.kind, shared.Row); {
		case len(known) > 0 && known[0].edition > m.edition:
		case len(known) > 0 && known[0].region.ShareKey == shared.grant.Key:
			known[0].edition = m.edition
		default:
			r.set(shared.kind, shared.Row, &entry{
				kind: shared.kind, Row: shared.Row, region: r.peer.Redeem(shared.grant),
				base: shared.Addr, end: shared.Addr + shared.Len, edition: m.edition,
			})
		}
	}
	if m.whole {
		r.edition, suspects = m.edition, r.all()
	}
	for _, e := range suspects {
		if known := r.at(e.kind, e.Row); len(known) > 0 && known[0].edition < m.edition {
			r.set(e.kind, e.Row)
		}
	}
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

func (r *remote) forget() error {
	r.mu.Lock()
	entries := r.all()
	r.shelves = nil
	r.mu.Unlock()
	return closeEntries(entries)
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

// Check fails unless the agent is known, has not been lost, and has registrations that cover the rows.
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

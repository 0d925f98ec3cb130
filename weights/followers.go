package weights

import (
	"cmp"
	"errors"
	"slices"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
)

const (
	// rosterDepth is how many subscribers of each layout the others are told of, for when the trainer is gone.
	rosterDepth = 8
	maxDeparted = 4096
)

// followers is the tracker's record of the subscribers.
type followers struct {
	byPeer map[*ferry.Peer]*follower
	joined []*follower // in that order
	// chain has those that are fetching the version or have it, in the order in which they began. Each reads from the nearest one before it
	// that has its layout. So there is no cycle, and one that is not updating holds nobody up.
	chain []*follower
	// departed have gone since the version before this one.
	departed []*follower
	roster   []contact
	// rosters counts the changes of the roster.
	rosters int
}

type follower struct {
	session
	status
	unwatch func()
	told    *offer // nil if it is owed an answer
	rosters int    // as of the one that it has
	updated bool   // it has had the version
	gone    error
	// overdue says that it was lost when no report could name it any more.
	overdue bool
}

func (t *tracker) setStatus(from session, s status) {
	f := t.byPeer[from.peer]
	if f != nil && f.session != from {
		t.remove(f, errs.New(errs.ErrClosed, "it has left"))
		f = nil
	}
	if f == nil {
		t.departed = slices.DeleteFunc(t.departed, func(f *follower) bool { return f.ID == from.ID }) // it has come back
		f = &follower{session: from, unwatch: t.watch(from)}
		t.byPeer[from.peer], t.joined = f, append(t.joined, f)
		t.makeRoster()
	}
	f.status, f.told = s, nil
	f.updated = f.updated || (t.version != none && s.Applied == t.version)
	if t.version == none || (s.Wants != t.version && s.Has != t.version) {
		t.chain = without(t.chain, f)
	} else if !slices.Contains(t.chain, f) {
		t.chain = append(t.chain, f)
	}
	t.refreshSoon()
}

func without(list []*follower, f *follower) []*follower {
	return slices.DeleteFunc(list, func(other *follower) bool { return other == f })
}

func (t *tracker) remove(f *follower, cause error) {
	f.unwatch()
	delete(t.byPeer, f.peer)
	t.joined, t.chain = without(t.joined, f), without(t.chain, f)
	f.gone, f.overdue = cause, errors.Is(cause, ferry.ErrPeerLost) && (f.updated || t.ended != nil || t.version == none)
	if len(t.departed) < maxDeparted && (f.overdue || f.updated || t.ended == nil) {
		t.departed = append(t.departed, f)
	}
	t.makeRoster()
}

func (t *tracker) startVersion() {
	t.chain = nil
	t.departed = slices.DeleteFunc(t.departed, func(f *follower) bool { return !f.overdue })
	for _, f := range slices.Concat(t.joined, t.departed) {
		f.updated, f.overdue = false, false
	}
}

// latest returns the time of the newest version that a subscriber has. It may be from a trainer whose clock was ahead.
func (t *tracker) latest() (latest int64) {
	for _, f := range t.joined {
		latest = max(latest, f.Has.Time)
	}
	return latest
}

func (t *tracker) tally() *tally {
	all := new(tally)
	for _, f := range slices.Concat(t.joined, t.departed) {
		tried := f.Tried == t.version
		if tried {
			all.PublisherBytes += f.PublisherBytes
		}
		switch name := f.peer.Name(); {
		case f.updated:
			all.Updated = append(all.Updated, name)
		case tried && f.Refusal != nil:
			all.Failed = append(all.Failed, failure{name, *f.Refusal})
		case f.gone != nil:
			all.Failed = append(all.Failed, failure{name, *faultOf(f.gone)})
		default:
			all.Pending = append(all.Pending, name)
		}
	}
	slices.Sort(all.Updated)
	slices.Sort(all.Pending)
	slices.SortFunc(all.Failed, func(a, b failure) int { return cmp.Compare(a.Subscriber, b.Subscriber) })
	return all
}

func (t *tracker) sendOffers() {
	common := offer{Version: t.version, Open: t.version != none && t.ended == nil}
	common.Held = !common.Open && slices.ContainsFunc(t.chain, func(f *follower) bool { return f.Has == t.version })
	replicas := make(map[string]int)
	for _, f := range t.joined {
		replicas[f.Layout]++
	}
	upstreams := t.upstreams(common.Open)
	for _, f := range t.joined {
		o := common
		o.Ask = f.Ask
		if f.Wants == t.version && t.version != none {
			o.Upstream, o.Replicas = upstreams[f], replicas[f.Layout]
		}
		if f.told == nil || *f.told != o {
			f.told = new(o)
			t.out.post(f.peer, func(m *message) {
				m.Offer = f.told
				t.addRoster(f, m)
			})
		}
	}
}

// upstreams gives none to the first of a chain. Once the ranks have closed the version, a chain starts at one that has all of it.
func (t *tracker) upstreams(open bool) map[*follower]link {
	upstreams, relays := make(map[*follower]link), make(map[string][]*follower)
	for _, f := range t.chain {
		before := relays[f.Layout]
		for _, relay := range slices.Backward(before) {
			if !slices.Contains(f.Avoid, relay.ID) {
				upstreams[f] = link{relay.contact, relay.Turn}
				break
			}
		}
		if f.Ticket != "" && (open || len(before) > 0 || f.Has == t.version) {
			relays[f.Layout] = append(before, f)
		}
	}
	return upstreams
}

func (t *tracker) makeRoster() {
	var roster []contact
	depth := make(map[string]int)
	for _, f := range t.joined {
		if f.Ticket != "" && depth[f.Layout] < rosterDepth {
			depth[f.Layout]++
			roster = append(roster, f.contact)
		}
	}
	if !slices.Equal(roster, t.roster) {
		t.roster = roster
		t.rosters++
	}
}

// addRoster waits for the first version, before which nobody has anything to serve.
func (t *tracker) addRoster(f *follower, m *message) {
	if t.version != none && f.rosters != t.rosters {
		m.Roster, f.rosters = t.roster, t.rosters
	}
}

func (t *tracker) sendRosters() {
	for _, f := range t.joined {
		if t.version != none && f.rosters != t.rosters {
			t.out.post(f.peer, func(m *message) { t.addRoster(f, m) })
		}
	}
}

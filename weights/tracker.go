package weights

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// lazily is how long news that nobody is waiting for may be held back, so that many changes make one message.
const lazily = 100 * time.Millisecond

// A tracker runs on rank 0. It makes a version of the ranks' loans, chains the subscribers and tells the ranks what has come of it.
// No tensor passes through it. Its methods are called under the publisher's lock.
type tracker struct {
	*Publisher
	ranks  []*rank // each is nil until it has joined
	run    string  // empty until all have
	runErr error   // why its catalog could not be shared

	version stamp
	ended   error // why the version cannot be read from the ranks
	settled *tally

	followers
	refreshing bool
	timer      *time.Timer // is pending, or nil
}

type rank struct {
	session
	lending
	unwatch func()
	gone    error
	told    *outcome // nil if it is owed an answer
}

func newTracker(p *Publisher) *tracker {
	return &tracker{Publisher: p, ranks: make([]*rank, p.lending.Ranks), followers: followers{byPeer: make(map[*ferry.Peer]*follower)}}
}

func (t *tracker) receive(from session, m *message) {
	switch {
	case m.Lending != nil && m.Lending.Rank > 0:
		t.setRank(from, *m.Lending)
	case m.Status != nil:
		t.setStatus(from, *m.Status)
	}
	if m.Bye {
		t.drop(from, errs.New(errs.ErrClosed, "it has left"))
	}
}

// invite makes the tracker known to the members that its discovery leads to.
func (t *tracker) invite() {
	s := t.scan(t.ctx)
	defer s.close()
	s.knows = func(peer *ferry.Peer) bool {
		t.mu.Lock()
		defer t.mu.Unlock()
		return t.byPeer[peer] != nil || slices.ContainsFunc(t.ranks, func(r *rank) bool { return r != nil && r.peer == peer && r.gone == nil })
	}
	for ; t.ctx.Err() == nil; s.rest() {
		for seen := range s.sightings(s.round()) {
			t.mu.Lock()
			if !seen.IsTracker && seen.Tracker == "" && t.ctx.Err() == nil {
				t.out.post(seen.peer, func(m *message) { m.Invite = true })
			}
			t.mu.Unlock()
		}
	}
}

// watch drops a member when its peer is lost, until stop is called.
func (t *tracker) watch(s session) (stop func()) {
	ctx, stop := context.WithCancel(t.ctx)
	if ctx.Err() != nil {
		return stop
	}
	t.tasks.Go(func() {
		select {
		case <-ctx.Done():
		case <-s.done:
			t.mu.Lock()
			defer t.mu.Unlock()
			if ctx.Err() == nil {
				t.drop(s, because(errs.ErrPeerLost, s.peer.Err()))
			}
		}
	})
	return stop
}

func (t *tracker) drop(s session, cause error) {
	if f := t.byPeer[s.peer]; f != nil && f.ID == s.ID {
		t.remove(f, cause)
	}
	for i, r := range t.ranks {
		if r != nil && r.ID == s.ID && r.gone == nil {
			r.unwatch()
			r.gone = errs.New(errs.ErrRevoked, "rank %d has closed", i)
			if s.peer.Err() != nil {
				r.gone = errs.New(errs.ErrPeerLost, "rank %d, %q, is gone", i, s.peer.Name())
			}
		}
	}
	t.refresh()
}

func (t *tracker) setRank(from session, l lending) {
	if l.Ranks != len(t.ranks) || l.Rank >= l.Ranks {
		t.refuse(from, l.Step, errs.New(errs.ErrRange, "rank %d counts %d ranks, and rank 0 counts %d", l.Rank, l.Ranks, len(t.ranks)))
		return
	}
	r := t.ranks[l.Rank]
	if r == nil || r.session != from || r.gone != nil {
		if r != nil {
			r.unwatch()
		}
		if r != nil && r.ID != from.ID && r.gone == nil { // it may have died a moment ago
			t.refuse(r.session, r.Step, errs.New(errs.ErrExists, "%q has joined as rank %d too", from.peer.Name(), l.Rank))
		}
		r = &rank{session: from, lending: l, unwatch: t.watch(from)}
		t.ranks[l.Rank] = r
		t.startRun()
	}
	r.lending, r.told = l, nil
	t.refresh()
}

func (t *tracker) refuse(s session, step int64, cause error) {
	t.out.post(s.peer, func(m *message) { m.Outcome = &outcome{Step: step, Ended: faultOf(cause)} })
}

// startRun shares the catalog, once every rank has joined.
func (t *tracker) startRun() {
	if slices.Contains(t.ranks, nil) {
		return
	}
	var c catalog
	ids := sha256.New()
	for _, r := range t.ranks {
		c.Ranks, c.Manifests = append(c.Ranks, r.contact), append(c.Manifests, r.Manifest)
		ids.Write([]byte(r.ID))
	}
	c.Run = hex.EncodeToString(ids.Sum(nil)[:16])
	if c.Run != t.run {
		t.run, t.runErr = c.Run, t.catalog.set(t.agent, catalogOf(t.name), c)
	}
}

// stateOf returns the ranks that have yet to publish a step, and why it cannot be read, if it never will be.
func (t *tracker) stateOf(step int64) (missing []int, err error) {
	for i, r := range t.ranks {
		switch {
		case r != nil && r.gone != nil:
			return nil, r.gone
		case r == nil || r.Step < step:
			missing = append(missing, i)
		case r.Step > step || !r.Open:
			return nil, errs.New(errs.ErrRevoked, "rank %d has closed or skipped step %d", i, step)
		}
	}
	return missing, t.runErr
}

// refreshSoon lets the messages that are queued come first, since a refresh visits every subscriber.
func (t *tracker) refreshSoon() {
	if t.refreshing {
		return
	}
	t.refreshing = true
	t.tasks.Go(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.refreshing = false
		if t.ctx.Err() == nil {
			t.refresh()
		}
	})
}

// refresh works out everything from the members' states, and tells each what is new to it.
func (t *tracker) refresh() {
	if t.ranks[0] == nil {
		return
	}
	step := t.ranks[0].Step
	if missing, err := t.stateOf(step); len(missing) == 0 && err == nil && (t.version.Run != t.run || t.version.Step != step) {
		t.version, t.settled = stamp{t.run, step, max(time.Now().UnixNano(), t.latest()+1, t.version.Time+1)}, nil
		t.startVersion()
	}
	_, t.ended = t.stateOf(t.version.Step)
	if t.ended == nil && t.version.Run != t.run {
		t.ended = errs.New(errs.ErrRevoked, "a rank has been replaced")
	}
	t.sendOffers()
	t.sendOutcomes(false)
	if t.timer == nil && t.ctx.Err() == nil {
		t.timer = time.AfterFunc(lazily, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.timer = nil
			if t.ctx.Err() == nil {
				t.sendRosters()
				t.sendOutcomes(true)
			}
		})
	}
}

// sendOutcomes leaves out changes among the pending subscribers, unless all is set.
func (t *tracker) sendOutcomes(all bool) {
	current := &outcome{Step: t.version.Step, Tally: t.tally(), Ended: faultOf(t.ended)}
	if current.Tally.settles(0) && t.ended == nil {
		t.settled = current.Tally
	}
	if t.ended != nil {
		current.Settled = t.settled
	}
	byStep := make(map[int64]*outcome)
	if t.version != none && t.version.Run == t.run {
		byStep[t.version.Step] = current
	}
	for _, r := range t.ranks {
		if r == nil || r.gone != nil {
			continue
		}
		o := byStep[r.Step]
		if o == nil {
			missing, err := t.stateOf(r.Step)
			o = &outcome{Step: r.Step, Missing: missing, Ended: faultOf(err)}
			byStep[r.Step] = o
		}
		switch {
		case r.peer == nil:
			t.learn(*o)
		case r.told == nil || (r.Open && (all || o.decides() || r.told.decides())):
			t.out.post(r.peer, func(m *message) { m.Outcome = o })
			r.told = o
		}
	}
}

// decides reports whether the outcome may end a Wait.
func (o *outcome) decides() bool { return o.Ended != nil || o.Tally.settles(0) }

func (t *tracker) close() {
	if t.timer != nil {
		t.timer.Stop()
	}
	t.sendRosters()
	for peer := range t.byPeer {
		t.out.bye(peer)
	}
	for _, r := range t.ranks[1:] {
		if r != nil && r.gone == nil {
			t.out.bye(r.peer)
		}
	}
}

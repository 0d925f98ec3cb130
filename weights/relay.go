package weights

import (
	"context"
	"errors"
	"maps"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// A relay is a subscriber's loan of a replica, which may still be filling.
type relay struct {
	*loan
	name    string
	version stamp
	history history
	landed  int64 // the bytes before this offset are the version's
}

// startRelay takes back whatever the replica was lent as, so that it may be written, and lends it as another version.
func (s *Subscriber) startRelay(r *replica, v stamp, h history) error {
	r.stopRelay()
	r.whole = none
	defer s.announce()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	s.loans++
	name := loanName(s.self.ID, s.loans)
	loan, err := s.lend(name, r.bytes, h)
	if err != nil {
		return err
	} else if err := loan.digests.share(s.agent, name+"/digests", r.digests); err != nil {
		loan.close()
		return err
	}
	r.relay = &relay{loan: loan, name: name, version: v, history: h}
	return nil
}

func (r *replica) stopRelay() {
	if r.relay != nil {
		r.relay.close()
		r.relay = nil
	}
}

// replicaOf returns the one that is lent as a version, or nil. The spare comes first, since the application never touches it.
func (s *Subscriber) replicaOf(v stamp) *replica {
	for _, r := range []*replica{s.landing, s.tensors} {
		if r.relay != nil && r.relay.version == v {
			return r
		}
	}
	return nil
}

// A watcher is a peer's latest watch. It is kept when it is done, so that the answer to an earlier one cannot replace its own.
type watcher struct {
	watch
	checking, done bool
}

// addWatcher first checks tensors that have been in the application's hands.
func (s *Subscriber) addWatcher(peer *ferry.Peer, asked watch) {
	if last := s.watchers[peer]; last == nil {
		maps.DeleteFunc(s.watchers, func(peer *ferry.Peer, _ *watcher) bool { return peer.Err() != nil })
	} else if last.Token >= asked.Token {
		return
	}
	r := s.replicaOf(asked.Version)
	w := &watcher{watch: asked, checking: r == s.tensors && r.whole != none}
	s.watchers[peer] = w
	if !w.checking {
		s.tellWatchers()
		return
	}
	s.tasks.Go(func() {
		s.checkTensors(s.ctx, false)
		s.mu.Lock()
		defer s.mu.Unlock()
		w.checking = false
		s.tellWatchers()
	})
}

func (s *Subscriber) tellWatchers() {
	for peer, w := range s.watchers {
		if w.checking || w.done {
			continue
		}
		p, inTurn := progress{Token: w.Token}, w.Turn == s.status.Turn
		if r := s.replicaOf(w.Version); r != nil && (inTurn || r.whole != none) {
			p.Share, p.Landed = r.relay.name, r.relay.landed
		} else if inTurn && s.status.Wants == w.Version {
			continue // it has yet to begin
		}
		w.done = p.Share == "" || p.Landed == s.tensors.size()
		s.out.post(peer, func(m *message) { m.Progress = &p })
	}
}

// tokens numbers watches. An agent's next subscriber must not take an answer that was meant for the last.
var tokens atomic.Int64

// An upstream is a relay that this subscriber watches.
type upstream struct {
	peer  *ferry.Peer
	token int64
	// These are under the subscriber's lock.
	share  string
	landed int64
	err    error
}

// patience is how long a relay may be silent. Passing one over costs little, so that need not wait until its peer is lost.
func (s *Subscriber) patience() time.Duration { return s.agent.PeerTimeout() / 2 }

// watch asks a relay to report its progress with a version, until ctx ends. It calls giveUp if the relay closes or falls silent.
func (s *Subscriber) watch(ctx context.Context, giveUp func(error), peer *ferry.Peer, relay link, v stamp) *upstream {
	s.mu.Lock()
	defer s.mu.Unlock()
	id, u := relay.ID, &upstream{peer: peer, token: tokens.Add(1)}
	s.upstreams[id] = u
	s.out.post(peer, func(m *message) { m.Watch = &watch{u.token, v, relay.Turn} })
	go func() {
		giveUp(s.awaitSilence(ctx, peer, id))
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.upstreams[id] == u {
			delete(s.upstreams, id)
		}
	}()
	return u
}

func (s *Subscriber) awaitSilence(ctx context.Context, peer *ferry.Peer, id string) error {
	for clock.Sleep(ctx, s.patience()/4) {
		ping, cancel := context.WithTimeout(ctx, s.patience())
		sentinel, err := peer.Open(ping, sentinelOf(id))
		cancel()
		if errors.Is(err, ferry.ErrNotFound) {
			return errs.New(errs.ErrRevoked, "relay %q has closed", peer.Name())
		} else if err != nil {
			return errs.New(errs.ErrPeerLost, "relay %q does not answer", peer.Name())
		}
		_ = sentinel.Close() // it is only a handle
	}
	return ctx.Err()
}

func (u *upstream) receive(m *message) {
	p := m.Progress
	switch mine := p != nil && p.Token == u.token; {
	case m.Bye, mine && (p.Share == "" || (u.share != "" && u.share != p.Share)):
		u.err = errs.New(errs.ErrRevoked, "relay %q no longer has the version", u.peer.Name())
	case mine:
		u.share, u.landed = p.Share, p.Landed
	}
}

// awaitLanded waits until a relay has the bytes before an offset, and returns how many it has.
func (s *Subscriber) awaitLanded(ctx context.Context, u *upstream, end int64) (share string, landed int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.await(ctx, func() bool { return u.err != nil || (u.share != "" && u.landed >= end) }); err != nil {
		return "", 0, err
	}
	return u.share, u.landed, u.err
}

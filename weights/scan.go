package weights

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// A scan reads many members' cards at once, in rounds. One that does not answer holds up neither the others nor the next round.
// Its methods are for one goroutine.
type scan struct {
	*finder
	ctx     context.Context
	cancel  context.CancelFunc
	probes  sync.WaitGroup
	results chan probed
	knows   func(*ferry.Peer) bool // or nil; such a peer's card is not read

	// The keys of these are targets, peers, and nil for Discovery.Find.
	busy, asked map[any]bool
	refused     map[any]bool // the seeds that can never work
	pause, next time.Duration
	// err is the latest failure. It is permanent if every seed is refused.
	err error
}

// A sighting is a member that has answered.
type sighting struct {
	card
	peer *ferry.Peer
}

type probed struct {
	key     any
	peer    *ferry.Peer
	seen    *sighting
	more    []string
	err     error
	refused bool
}

func (f *finder) scan(ctx context.Context) *scan {
	s := &scan{finder: f, results: make(chan probed), busy: map[any]bool{}, asked: map[any]bool{}, refused: map[any]bool{}}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

func (s *scan) close() {
	s.cancel()
	s.probes.Wait()
}

// round starts to probe all that the discovery gives, and returns how long the round lasts. Rounds get longer, the more so with many
// members, so that looking for a trainer that is gone costs little.
func (s *scan) round() time.Duration {
	s.pause = min(max(2*s.pause, 25*time.Millisecond), time.Second+time.Duration(len(s.asked))*50*time.Millisecond)
	s.next = clock.Now() + s.pause
	clear(s.asked)
	s.probe(s.discovery.Seeds...)
	if s.discovery.Find != nil {
		s.start(nil, func() (p probed) {
			p.more, p.err = s.discovery.Find(s.ctx)
			return p
		})
	}
	for _, peer := range s.agent.Peers() {
		s.ask(peer)
	}
	return s.pause
}

// rest waits for the end of the round.
func (s *scan) rest() { clock.Sleep(s.ctx, s.next-clock.Now()) }

func (s *scan) idle() bool { return len(s.busy) == 0 }

// probe adds targets to the round.
func (s *scan) probe(targets ...string) {
	for _, target := range targets {
		if target == "" {
			continue
		}
		s.start(target, func() probed {
			ctx, cancel := context.WithTimeout(s.ctx, s.agent.PeerTimeout()) // Connect would wait for ever for a name
			defer cancel()
			peer, err := s.connect(ctx, target)
			if err != nil {
				return probed{err: err, refused: errors.Is(err, ferry.ErrDenied) || errors.Is(err, ferry.ErrNotFound) || errors.Is(err, ferry.ErrClosed)}
			}
			return probed{peer: peer}
		})
	}
}

func (s *scan) ask(peer *ferry.Peer) {
	if s.knows == nil || !s.knows(peer) {
		s.start(peer, func() probed { return s.readCard(peer) })
	}
}

func (s *scan) start(key any, probe func() probed) {
	skip := s.busy[key] || s.asked[key]
	s.asked[key] = true
	if skip {
		return
	}
	s.busy[key] = true
	s.probes.Go(func() {
		result := probe()
		result.key = key
		select {
		case s.results <- result:
		case <-s.ctx.Done():
		}
	})
}

func (s *scan) readCard(peer *ferry.Peer) probed {
	seen := &sighting{peer: peer}
	err := readBlob(s.ctx, s.agent, peer, cardOf(s.name), &seen.card)
	if errors.Is(err, ferry.ErrNotFound) {
		return probed{err: fmt.Errorf("peer %q has no publisher or subscriber of that name", peer.Name())}
	} else if err != nil {
		return probed{err: err}
	}
	s.remember(seen.Ticket, peer)
	return probed{seen: seen, more: []string{seen.Tracker}}
}

// sightings yields the members that answer within a time, and ends early once every probe is over.
func (s *scan) sightings(limit time.Duration) iter.Seq[*sighting] {
	return func(yield func(*sighting) bool) {
		for timeout := time.After(limit); !s.idle(); {
			select {
			case <-timeout:
				return
			case <-s.ctx.Done():
				return
			case result := <-s.results:
				s.record(result)
				if result.seen != nil && !yield(result.seen) {
					return
				}
			}
		}
	}
}

func (s *scan) record(result probed) {
	delete(s.busy, result.key)
	if s.refused[result.key] {
		delete(s.refused, result.key)
		s.err = nil
	}
	s.probe(result.more...)
	if result.peer != nil {
		s.ask(result.peer)
	}
	if result.err == nil || s.ctx.Err() != nil {
		return
	}
	if _, isPeer := result.key.(*ferry.Peer); !isPeer || s.err == nil { // a peer may be one that has nothing to do with weights
		s.err = result.err
	}
	if target, _ := result.key.(string); result.refused && slices.Contains(s.discovery.Seeds, target) {
		s.refused[target] = true
		if s.discovery.Find == nil && !slices.ContainsFunc(s.discovery.Seeds, func(seed string) bool { return !s.refused[seed] }) {
			s.err = errs.Permanent(s.err)
		}
	}
}

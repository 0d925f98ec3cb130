package weights

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// retryPause is the wait after every source has failed, unless the tracker has news sooner.
const retryPause = time.Second

// A fetch chooses a version and its sources, and tries them until the landing replica has all of one.
//
// With a tracker, it takes that one's version: from the relay that it is given, or else from the ranks, or else from any subscribers that
// have all of it. With none, it takes the newest that subscribers have.
type fetch struct {
	*Subscriber
	least  int64
	before stamp // what the tensors held when bytes began to move
	moved  bool
	// checked says that the tensors have been compared with their digests, or have no need to be.
	checked bool

	// These are the sources that have failed since the tracker offered a version.
	of       stamp
	avoid    []string
	ranksErr error
	cause    error // the latest of their errors
}

// fetch returns a version that is newer than the tensors'. Unless move is set, it only finds one.
func (s *Subscriber) fetch(ctx context.Context, least int64, move bool) (stamp, error) {
	f := &fetch{Subscriber: s, least: least, checked: s.landing != s.tensors}
	call, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(s.ctx, stop)()
	v, err := f.run(call, move)

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err == nil:
	case s.ctx.Err() != nil:
		err = context.Cause(s.ctx)
	case ctx.Err() != nil:
		err = because(ctx.Err(), f.awaited())
	case f.of != none:
		s.try(f.of)
		s.status.Refusal = faultOf(err)
	}
	if s.landing.whole == none {
		s.landing.stopRelay()
	}
	if s.status.Wants != none || f.of != none {
		s.want(none, nil)
		s.announce()
	}
	return v, err
}

func (f *fetch) awaited() error {
	switch {
	case f.cause != nil || f.moved:
		return f.cause
	case f.tracker == nil:
		return because(errors.New("no publisher has been found"), f.lookErr)
	case f.accepts(f.offer.Version) && !f.offer.Open && !f.offer.Held:
		return fmt.Errorf("step %d has been closed, and no subscriber has it", f.offer.Version.Step)
	}
	return nil
}

// accepts reports whether a version will do. A tracker's is always the latest, whatever the clocks say.
func (f *fetch) accepts(v stamp) bool {
	if !f.moved {
		f.before = f.tensors.whole
	}
	if f.least != never && f.tracker != nil && v.Run != f.offer.Version.Run && v != f.promised {
		return false // the step that is asked for is one of the running trainer's
	}
	return v != none && v != f.before && v.Step >= f.least && (v.Time > f.before.Time || v == f.offer.Version)
}

func (f *fetch) run(ctx context.Context, move bool) (stamp, error) {
	for ctx.Err() == nil {
		f.mu.Lock()
		o, spare := f.offer, f.landing.whole
		offered := f.accepts(o.Version) && (o.Open || o.Held)
		if f.accepts(spare) && (spare == f.promised || spare == o.Version || !offered) {
			f.mu.Unlock()
			return spare, nil
		} else if offered && !move {
			f.mu.Unlock()
			return o.Version, nil
		}
		r := f.choose(ctx, offered)
		f.mu.Unlock()

		if r.survey {
			r = f.survey(ctx, o.Version)
		}
		switch {
		case r.again:
		case r.version == none:
			if err := f.rest(ctx, o); err != nil {
				return none, err
			}
		case !move:
			return r.version, nil
		default:
			if err := f.attempt(ctx, r); err == nil || errs.IsPermanent(err) {
				return r.version, err
			}
		}
	}
	return none, ctx.Err()
}

// A route is where to read a version: from one relay, from subscribers that have it whole, or else from the ranks.
type route struct {
	version stamp
	relay   link
	holders []*sighting

	// With no version, these say what to do in its place.
	survey, again bool
}

// choose is called under the lock.
func (f *fetch) choose(ctx context.Context, offered bool) route {
	v := f.offer.Version
	if !offered {
		return route{survey: v == none}
	}
	if f.of != v {
		f.of, f.avoid, f.ranksErr = v, nil, nil
	}
	if f.want(v, f.avoid) {
		f.announce()
	}
	answered := func() bool { return f.offer.Version != v || f.offer.Ask == f.status.Ask }
	switch {
	case !answered():
		_ = f.await(ctx, answered) // the caller checks its context
		return route{again: true}
	case f.offer.Upstream.ID != "":
		return route{version: v, relay: f.offer.Upstream}
	case f.offer.Open && f.ranksErr == nil:
		return route{version: v}
	}
	return route{survey: f.offer.Held || f.ranksFailed()}
}

// want reports whether that is a change.
func (s *Subscriber) want(v stamp, avoid []string) bool {
	if s.status.Wants == v && slices.Equal(s.status.Avoid, avoid) {
		return false
	}
	s.status.Ask++
	if s.status.Wants != v {
		s.status.Turn++
	}
	s.status.Wants, s.status.Avoid = v, slices.Clone(avoid)
	if v != none {
		s.try(v)
	}
	return true
}

func (s *Subscriber) try(v stamp) {
	s.status.Refusal = nil
	if s.status.Tried != v {
		s.status.Tried, s.status.PublisherBytes = v, 0
	}
}

// ranksFailed reports whether reading the ranks has failed, and not just because they have closed the version.
func (f *fetch) ranksFailed() bool {
	return f.ranksErr != nil && !errors.Is(f.ranksErr, ferry.ErrRevoked)
}

// rest is for when an offer has led to no source. It fails the fetch if there is something to report, and otherwise waits for news.
func (f *fetch) rest(ctx context.Context, o offer) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	news := func() bool { return f.offer.Version != o.Version || f.offer.Open != o.Open || f.offer.Held != o.Held }
	switch {
	case news():
		return nil
	case f.offer.Open && f.of == o.Version && f.ranksFailed():
		return f.ranksErr
	case f.moved && !f.offer.Open:
		return f.cause
	case f.want(none, nil):
		f.announce()
	}
	before := f.tensors.whole
	ctx, cancel := context.WithTimeout(ctx, retryPause)
	defer cancel()
	_ = f.await(ctx, func() bool { return news() || f.tensors.whole != before }) // the caller checks its context
	if !f.moved {
		f.avoid, f.ranksErr = nil, nil
	} else if !news() { // a rank has closed the version, though the tracker has not said so
		return f.cause
	}
	return nil
}

// attempt reads by one route. An error that no other can cure is permanent.
func (f *fetch) attempt(parent context.Context, r route) error {
	var sources []string
	for _, holder := range r.holders {
		sources = append(sources, holder.ID)
	}
	if r.relay.ID != "" {
		sources = append(sources, r.relay.ID)
	}
	// The tracker may hear of a relay's loss first, as when this subscriber has not connected to it yet.
	ctx, stop := f.until(parent, func() bool {
		o := f.offer
		return r.relay.ID != "" && o.Version == r.version && o.Upstream.ID != r.relay.ID && (o.Open || o.Upstream.ID != "")
	})
	defer stop()
	err := f.transfer(ctx, r)
	switch {
	case err == nil || parent.Err() != nil || errs.IsPermanent(err):
		return err
	case ctx.Err() != nil:
		f.cause = errs.New(errs.ErrRevoked, "a relay has left the chain")
	case len(sources) > 0:
		f.cause, f.avoid = err, append(f.avoid, sources...)
	default:
		f.cause, f.ranksErr = err, err
		return err
	}
	f.result.Fallback = cmp.Or(f.result.Fallback, f.cause)
	return err
}

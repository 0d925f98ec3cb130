package engine

import (
	"context"
	"slices"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/completion"
	"github.com/ferry-xfer/ferry/internal/base/spin"
)

// This file is how callers wait for a transfer. A waiter makes progress itself, and then parks.

// Wait returns the result of the transfer that is current now.
func (r *Request) Wait() error {
	r.mu.Lock()
	if !r.active {
		defer r.mu.Unlock()
		return r.err
	}
	w := r.waiters.Add()
	start, cancelled, awaited, lane := r.starts, r.cancelled, r.awaited(), r.leadLane()
	unclaimed := r.unclaimed
	r.unclaimed = nil
	r.mu.Unlock()

	if unclaimed != nil {
		r.work(unclaimed, nil, true)
		r.mu.Lock()
		lane = r.leadLane() // the link may have changed meanwhile
		r.mu.Unlock()
	}
	if lane != nil && !w.Ready.Load() {
		lane.progressUntil(w.Ready.Load, cancelled, awaited)
	}
	if !w.Ready.Load() {
		r.park(w, start, cancelled)
	}
	return w.Take()
}

func (r *Request) park(w *completion.Waiter[error], start uint64, cancelled <-chan struct{}) {
	r.mu.Lock()
	wake := w.Park()
	if wake == nil {
		r.mu.Unlock()
		return
	}
	lane := r.addSleeper()
	r.mu.Unlock()

	if lane != nil {
		lane.flush()
	}
	select {
	case <-wake:
	case <-cancelled:
		r.cancel(start)
		<-wake
	}
}

// cancel makes the given transfer notice that its context has ended.
func (r *Request) cancel(start uint64) {
	r.mu.Lock()
	defer r.unlock()
	if r.starts == start {
		r.failIfCancelled()
	}
}

// addSleeper returns the lane that must be told to stop sleeping through replies, if there is one.
func (r *Request) addSleeper() *lane {
	if r.peer == nil || r.hasSleeper {
		return nil
	}
	r.hasSleeper = true
	r.peer.sleepers.Add(1)
	if r.link != nil && r.link.SolicitedWakeups {
		return r.link.first
	}
	return nil
}

// lanes returns those of the present transfer.
func (r *Request) lanes() []*lane {
	if r.link == nil {
		return nil
	}
	if r.routed != nil {
		return r.routed
	}
	return r.link.lanesFor(r.bulk, r.size)
}

// leadLane returns the one that a waiter polls, or nil. Several NICs share the work out unaided.
func (r *Request) leadLane() *lane {
	lanes := r.lanes()
	if len(lanes) == 0 || (len(lanes) > 1 && r.link.RMA) {
		return nil
	}
	return lanes[0]
}

// catchUp is for an observer, which holds the request's lock and no other. It may release that for a moment.
func (r *Request) catchUp() {
	r.failIfCancelled()
	if r.isDue() {
		r.unlock()
		r.mu.Lock()
	}
}

// Poll makes a little progress, and reports whether the latest transfer has ended.
func (r *Request) Poll() (done bool, err error) { return r.poll(nil) }

// poll takes a round, or nil.
func (r *Request) poll(o *Round) (done bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.active {
		lanes := r.lanes()
		r.mu.Unlock()
		for _, l := range lanes {
			if o == nil || o.visit(l) {
				l.poll()
			}
		}
		if o == nil {
			spin.Yield()
		}
		r.mu.Lock()
	}
	r.catchUp()
	if r.active {
		return false, nil
	}
	return true, r.err
}

// A Round polls many requests, and each of their lanes only once.
type Round struct{ polled []*lane }

// Poll is the request's.
func (o *Round) Poll(r *Request) (done bool, err error) { return r.poll(o) }

func (o *Round) visit(l *lane) (first bool) {
	first = !slices.Contains(o.polled, l)
	if first {
		o.polled = append(o.polled, l)
	}
	return first
}

// End follows the last poll. The round may then be used again.
func (o *Round) End() {
	clear(o.polled)
	o.polled = o.polled[:0]
	spin.Yield()
}

// PollFor is Poll that goes on for as long as Wait would poll before it parks, but only until the transfer is limit old.
func (r *Request) PollFor(limit time.Duration) (done bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if lane := r.leadLane(); lane != nil && !r.working {
		deadline, start, cancelled, awaited := r.began+limit, r.ended.Load(), r.cancelled, r.awaited()
		r.mu.Unlock()
		polls := 0
		lane.progressUntil(func() bool {
			polls++
			return r.ended.Load() != start || (polls%4 == 0 && clock.Now() > deadline)
		}, cancelled, awaited)
		r.mu.Lock()
	}
	r.catchUp()
	if r.active {
		return false, nil
	}
	return true, r.err
}

func (r *Request) awaited() awaited {
	if r.bulk {
		return aBulkTransfer
	}
	return aSmallTransfer
}

// Done returns a channel that is closed when the present transfer has ended.
func (r *Request) Done() <-chan struct{} {
	r.mu.Lock()
	r.catchUp()
	if !r.active {
		r.mu.Unlock()
		return completion.Closed
	}
	done, made := r.waiters.Done()
	if made {
		start := r.starts
		r.stopAfterFunc = context.AfterFunc(r.ctx, func() { r.cancel(start) })
	}
	lane := r.addSleeper()
	r.mu.Unlock()
	if lane != nil {
		lane.flush()
	}
	return done
}

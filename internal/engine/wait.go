package engine

import (
	"context"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/spin"
)

// An audience is whoever is to be told when a request's run ends.
type audience struct {
	waiters *waiter
	// resident serves the first waiter, so that the usual wait does not allocate.
	resident      waiter
	residentTaken atomic.Bool

	done        chan struct{} // made only if Done is called
	stopWatcher func() bool
	// watched says that someone sleeps on the run, so that every reply must wake its lane.
	watched bool
}

// A waiter gets its own copy of the result, because the request may be started again before it wakes.
type waiter struct {
	next   *waiter
	err    error
	done   atomic.Bool
	parked bool
	wake   chan struct{}
}

var alreadyDone = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Wait returns the result of the run that is current now.
func (r *Request) Wait() error {
	r.mu.Lock()
	if !r.active {
		defer r.mu.Unlock()
		return r.err
	}
	w := &r.resident
	if !r.residentTaken.CompareAndSwap(false, true) {
		w = new(waiter)
	}
	w.next, r.waiters = r.waiters, w
	run, cancelled, awaited, lane := r.starts, r.cancelled, aSmallTransfer, r.leadLane()
	if r.bulk {
		awaited = aBulkTransfer
	}
	ownWork := r.unclaimed
	r.unclaimed = nil
	r.mu.Unlock()

	r.doOwnWork(ownWork)
	if lane != nil && !w.done.Load() {
		lane.progressUntil(&w.done, cancelled, awaited)
	}
	if !w.done.Load() {
		r.park(w, run, cancelled)
	}
	err := w.err
	if w == &r.resident {
		w.done.Store(false)
		r.residentTaken.Store(false)
	}
	return err
}

func (r *Request) park(w *waiter, run uint64, cancelled <-chan struct{}) {
	r.mu.Lock()
	if w.done.Load() {
		r.mu.Unlock()
		return
	}
	if w.wake == nil {
		w.wake = make(chan struct{}, 1)
	}
	w.parked = true
	lane := r.watch()
	r.mu.Unlock()

	if lane != nil {
		lane.flush()
	}
	select {
	case <-w.wake:
	case <-cancelled:
		r.cancel(run)
		<-w.wake
	}
}

// cancel makes the given run notice that its context has ended.
func (r *Request) cancel(run uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.starts == run {
		r.failIfCancelled()
	}
}

// watch returns the lane that must be told to stop sleeping through replies, if there is one.
func (r *Request) watch() *lane {
	if r.peer == nil || r.watched {
		return nil
	}
	r.watched = true
	r.peer.sleepers.Add(1)
	if link := r.peer.link; link != nil && link.SolicitedWakeups {
		return link.lanes[0]
	}
	return nil
}

// lanes returns those that carry the present run.
func (r *Request) lanes() []*lane {
	if r.peer == nil || r.peer.link == nil {
		return nil
	}
	return r.peer.link.lanesFor(r.bulk)
}

// leadLane returns the one that a waiter drives, or nil. Cards share the work out between their lanes unaided.
func (r *Request) leadLane() *lane {
	lanes := r.lanes()
	if len(lanes) == 0 || (len(lanes) > 1 && r.peer.link.RMA) {
		return nil
	}
	return lanes[0]
}

// Poll does a little of the work, and reports whether the latest run has ended.
func (r *Request) Poll() (done bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.active {
		lanes := r.lanes()
		r.mu.Unlock()
		for _, l := range lanes {
			l.poll()
		}
		spin.Yield()
		r.mu.Lock()
	}
	r.failIfCancelled()
	if r.active {
		return false, nil
	}
	return true, r.err
}

// Done returns a channel that is closed when the present run has ended.
func (r *Request) Done() <-chan struct{} {
	r.mu.Lock()
	r.failIfCancelled()
	if !r.active {
		r.mu.Unlock()
		return alreadyDone
	}
	if r.done == nil {
		run := r.starts
		r.done = make(chan struct{})
		r.stopWatcher = context.AfterFunc(r.ctx, func() { r.cancel(run) })
	}
	done, lane := r.done, r.watch()
	r.mu.Unlock()
	if lane != nil {
		lane.flush()
	}
	return done
}

// signal tells the audience the result, and reports whether that woke anyone.
func (r *Request) signal() (woke bool) {
	if r.watched {
		r.watched = false
		r.peer.sleepers.Add(-1)
	}
	if r.done != nil {
		r.stopWatcher()
		close(r.done)
		r.done, r.stopWatcher, woke = nil, nil, true
	}
	for r.waiters != nil {
		w := r.waiters
		r.waiters, w.err = w.next, r.err
		if w.parked {
			w.parked, woke = false, true
			w.wake <- struct{}{}
		} else {
			w.done.Store(true)
		}
	}
	return woke
}

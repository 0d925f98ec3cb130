package tagged

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
)

// An audience is whoever is to be told when a run is over.
type audience struct {
	waiters *waiter
	// resident serves the first waiter, so that the usual wait does not allocate.
	resident waiter

	done        chan struct{} // made only if Done is called
	watched     bool          // a callback or a channel depends on the background
	stopWatcher func() bool

	callback func(Result)
	due      []call
	calling  bool
	callAll  func() // made once, so that calling back does not allocate
}

// A waiter gets its own copy of the result, because the operation may be started again before it wakes.
type waiter struct {
	next   *waiter
	result Result
	state  atomic.Uint32
	parked bool
	wake   chan struct{}
}

// The states of a waiter.
const (
	vacant = iota
	waiting
	told
)

type call struct {
	callback func(Result)
	result   Result
}

var alreadyDone = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

var spareOps = sync.Pool{New: func() any { return new(Op) }}

// Do runs an operation that has passed Check, once, and waits for it.
func (b *Box) Do(ctx context.Context, s *Spec) (result Result) {
	lease, err := b.prepareRun(s)
	if err != nil {
		return Result{Err: err}
	}
	op := spareOps.Get().(*Op)
	op.Spec, op.box = *s, b
	o := b.office
	o.mu.Lock()
	err = op.start(ctx, lease)
	if err != nil && s.Verb == Probe && errors.Is(err, ctx.Err()) {
		op.route = b.routeTo(s.Peer)
		o.glance(op)
		err = op.start(ctx, nil)
	}
	switch {
	case err != nil:
		o.unlock()
		lease.Release()
		result.Err = err
	case op.active:
		result = op.await(false)
	default:
		result = op.result
		o.launch(op, false)
	}
	op.Buffer, op.box = Buffer{}, nil
	spareOps.Put(op)
	return result
}

// Wait returns the result of the run that is current now.
func (op *Op) Wait() Result {
	o := op.box.office
	o.mu.Lock()
	if op.active {
		return op.await(false)
	}
	result := op.result
	o.mu.Unlock()
	return result
}

// await is called with the lock, and releases it. A caller that will be straight back passes staying.
func (op *Op) await(staying bool) Result {
	o := op.box.office
	if !op.active {
		result := op.result
		o.unlock()
		return result
	}
	w := &op.resident
	if w.state.Load() != vacant {
		w = new(waiter)
	}
	w.state.Store(waiting)
	w.next, op.waiters = op.waiters, w
	run, ctx := op.runs, op.ctx
	var lines lineSet
	p := o.arrive(op, &lines, staying)
	o.unlock()

	if lines.poll(ctx, w, o.ranksPerCore, &o.spins) {
		o.leave(&lines, p)
	} else {
		op.park(ctx, w, &lines, run)
	}
	result := w.result
	w.state.Store(vacant)
	return result
}

func (op *Op) park(ctx context.Context, w *waiter, lines *lineSet, run uint64) {
	o := op.box.office
	o.sleepers.Add(1)
	defer o.sleepers.Add(-1)
	o.rest(lines)

	o.mu.Lock()
	if w.state.Load() == told {
		o.unlock()
		return
	}
	w.parked = true
	if w.wake == nil {
		w.wake = make(chan struct{}, 1)
	}
	o.unlock()
	select {
	case <-w.wake:
	case <-ctx.Done():
		op.cancel(run)
		<-w.wake
	}
}

// cancel makes the given run notice that its context has ended.
func (op *Op) cancel(run uint64) {
	o := op.box.office
	o.mu.Lock()
	defer o.unlock()
	if op.runs == run {
		op.endIfCancelled()
	}
}

// Poll reports whether the latest run is over.
func (op *Op) Poll() (result Result, done bool) {
	o := op.box.office
	o.mu.Lock()
	defer o.unlock()
	if op.active {
		o.glance(op)
	}
	op.endIfCancelled()
	if op.active {
		return Result{}, false
	}
	return op.result, true
}

// Done returns a channel that is closed when the present run is over.
func (op *Op) Done() <-chan struct{} {
	o := op.box.office
	o.mu.Lock()
	op.endIfCancelled()
	if !op.active {
		o.unlock()
		return alreadyDone
	}
	if op.done == nil {
		op.done = make(chan struct{})
	}
	done := op.done
	op.watch()
	o.unlock()
	o.rest(new(lineSet))
	return done
}

// OnDone sets the callback for the runs that end from now on.
func (op *Op) OnDone(callback func(Result)) {
	o := op.box.office
	o.mu.Lock()
	op.callback = callback
	if op.callAll == nil {
		op.callAll = op.callBack
	}
	if op.active {
		op.watch()
	}
	o.unlock()
	o.rest(new(lineSet))
}

// watch has the run end by itself, although nobody waits for it.
func (op *Op) watch() {
	if op.watched {
		return
	}
	op.watched = true
	op.box.office.sleepers.Add(1)
	if op.ctx.Done() != nil {
		run := op.runs
		op.stopWatcher = context.AfterFunc(op.ctx, func() { op.cancel(run) })
	}
}

// signal tells the audience the result. A waiter may give the operation away as soon as it is told, so
// waiters come last.
func (op *Op) signal() {
	o := op.box.office
	if op.watched {
		op.watched = false
		o.sleepers.Add(-1)
		if op.stopWatcher != nil {
			op.stopWatcher()
			op.stopWatcher = nil
		}
	}
	if op.done != nil {
		close(op.done)
		op.done, o.woke = nil, true
	}
	if op.callback != nil {
		op.due = append(op.due, call{op.callback, op.result})
		if !op.calling {
			op.calling, o.woke = true, true
			go op.callAll()
		}
	}
	next, result := op.waiters, op.result
	for op.waiters = nil; next != nil; {
		w := next
		next, w.result = w.next, result
		if w.parked {
			w.parked, o.woke = false, true
			w.wake <- struct{}{}
		} else {
			w.state.Store(told)
		}
	}
}

// callBack makes the calls that are due, one at a time and without the lock.
func (op *Op) callBack() {
	more := true
	defer func() {
		if more { // a callback has ended this goroutine, as t.Fatal does
			go op.callAll()
		}
	}()
	for more {
		var c call
		c, more = op.nextCall()
		if more {
			c.callback(c.result)
		}
	}
}

func (op *Op) nextCall() (c call, ok bool) {
	o := op.box.office
	o.mu.Lock()
	defer o.unlock()
	op.calling = len(op.due) > 0
	if !op.calling {
		return call{}, false
	}
	c, op.due[0] = op.due[0], (call{})
	if len(op.due) == 1 {
		op.due = op.due[:0] // which keeps room for the next
	} else {
		op.due = op.due[1:]
	}
	return c, true
}

package tagged

import (
	"context"
	"errors"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/completion"
)

// listeners is everyone to tell when a transfer completes.
type listeners struct {
	waiters completion.Waiters[Result]

	watched     bool // a callback or a channel depends on the background
	stopWatcher func() bool

	callback func(Result)
	due      []call
	calling  bool
	callAll  func() // made once, so that calling back does not allocate
}

type waiter = completion.Waiter[Result]

type call struct {
	callback func(Result)
	result   Result
}

var spareOps = sync.Pool{New: func() any { return new(Op) }}

// Do starts an operation that has passed Check, and waits for it.
func (c *Comm) Do(ctx context.Context, s *Spec) (result Result) {
	regs, err := c.registerFor(s)
	if err != nil {
		return Result{Err: err}
	}
	m := c.matcher
	m.mu.Lock()
	if c.mayReceiveHeld(s) && ctx.Err() == nil {
		if result, ok := c.receiveHeld(s.class, s.Peer, s.Tag, s.Buffer.memory); ok {
			m.mu.Unlock()
			return result
		}
	}
	op := spareOps.Get().(*Op)
	op.Spec, op.comm = *s, c
	err = op.start(ctx, regs)
	if err != nil && s.Kind == Probe && errors.Is(err, ctx.Err()) {
		op.remote = c.remoteOf(s.Peer)
		m.pollOnce(op)
		err = op.start(ctx, nil)
	}
	switch {
	case err != nil:
		m.unlock()
		regs.Release()
		result.Err = err
	case op.active:
		result = op.await(false)
	default:
		result = op.result
		m.flushStart(op, false)
	}
	op.Buffer, op.comm = Buffer{}, nil
	spareOps.Put(op)
	return result
}

// Wait returns the result of the current transfer.
func (op *Op) Wait() Result {
	if packed := op.packed.Load(); packed != 0 {
		return unpack(packed)
	}
	m := op.comm.matcher
	m.mu.Lock()
	if op.active {
		return op.await(false)
	}
	result := op.result
	m.mu.Unlock()
	return result
}

// await is called with the lock, and releases it. A caller that will poll again
// at once passes staying.
func (op *Op) await(staying bool) Result {
	m := op.comm.matcher
	if !op.active {
		result := op.result
		m.unlock()
		return result
	}
	c, r, exit := op.comm, op.remote, m.beginPolling(op, staying)
	if !exit.awake || r == nil || !m.mayPollShort(r) || !c.pollShort(r) {
		return op.pollOrPark(exit)
	}
	if c.active.First() != nil {
		c.deliverHeld()
	}
	if op.active {
		return op.pollOrPark(exit)
	}
	result := op.result
	r.unlockAndPush()
	m.recordExit(exit)
	return result
}

// pollOrPark is the general path of await.
func (op *Op) pollOrPark(exit exitMode) Result {
	m := op.comm.matcher
	w := op.waiters.Add()
	start, ctx := op.starts, op.ctx
	var endpoints endpointSet
	m.lanesToPoll(op, &endpoints)
	m.unlock()

	if endpoints.poll(ctx, w, m.ranksPerCore, &m.spins) {
		m.endPolling(&endpoints, exit)
	} else {
		op.park(ctx, w, &endpoints, start)
	}
	return w.Take()
}

func (op *Op) park(ctx context.Context, w *waiter, endpoints *endpointSet, start uint64) {
	m := op.comm.matcher
	m.sleepers.Add(1)
	defer m.sleepers.Add(-1)
	m.handOff(endpoints)

	m.mu.Lock()
	wake := w.Park()
	m.unlock()
	if wake == nil {
		return
	}
	select {
	case <-wake:
	case <-ctx.Done():
		op.cancel(start)
		<-wake
	}
}

// cancel makes the given transfer notice that its context has ended.
func (op *Op) cancel(start uint64) {
	m := op.comm.matcher
	m.mu.Lock()
	defer m.unlock()
	if op.starts == start {
		op.endIfCancelled()
	}
}

// Poll reports whether the latest transfer has completed.
func (op *Op) Poll() (result Result, done bool) {
	m := op.comm.matcher
	m.mu.Lock()
	defer m.unlock()
	if op.active {
		m.pollOnce(op)
	}
	op.endIfCancelled()
	if op.active {
		return Result{}, false
	}
	return op.result, true
}

// Done returns a channel that is closed when the current transfer completes.
func (op *Op) Done() <-chan struct{} {
	m := op.comm.matcher
	m.mu.Lock()
	op.endIfCancelled()
	if !op.active {
		m.unlock()
		return completion.Closed
	}
	done, _ := op.waiters.Done()
	op.watch()
	m.unlock()
	m.handOff(new(endpointSet))
	return done
}

// OnDone sets the callback for the transfers that complete from now on.
func (op *Op) OnDone(callback func(Result)) {
	m := op.comm.matcher
	m.mu.Lock()
	op.callback = callback
	if op.callAll == nil {
		op.callAll = op.callBack
	}
	if op.active {
		op.watch()
	}
	m.unlock()
	m.handOff(new(endpointSet))
}

// watch makes the transfer complete in the background, although nobody waits
// for it.
func (op *Op) watch() {
	if op.watched {
		return
	}
	op.watched = true
	op.comm.matcher.sleepers.Add(1)
	if op.ctx.Done() != nil {
		start := op.starts
		op.stopWatcher = context.AfterFunc(op.ctx, func() { op.cancel(start) })
	}
}

// signal publishes the result. A waiter may reuse the operation as soon as it
// is told, so waiters come last.
func (op *Op) signal() {
	m := op.comm.matcher
	if op.watched {
		op.watched = false
		m.sleepers.Add(-1)
		if op.stopWatcher != nil {
			op.stopWatcher()
			op.stopWatcher = nil
		}
	}
	if op.callback != nil {
		op.due = append(op.due, call{op.callback, op.result})
		if !op.calling {
			op.calling, m.woke = true, true
			go op.callAll()
		}
	}
	if op.waiters.Signal(op.result) {
		m.woke = true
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
	m := op.comm.matcher
	m.mu.Lock()
	defer m.unlock()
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

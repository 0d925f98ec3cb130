package tagged

import (
	"context"
	"math"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/queue"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
	"github.com/ferry-xfer/ferry/internal/mem/reg"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// Any stands for every source or every tag.
const Any = -1

var (
	errRequestClosed = errs.New(errs.ErrClosed, "the request has been closed")
	errActive        = errs.New(errs.ErrActive, "its previous transfer is still going")
)

// A Kind is what an operation does.
type Kind uint8

// The kinds.
const (
	Send Kind = iota
	Receive
	Probe
)

// A Spec says what an operation does each time that it is started.
type Spec struct {
	Kind      Kind
	Peer, Tag int
	Buffer    Buffer

	class wire.Class
	// If op is set, a receive stores the result of combining the message and with.
	with []byte
	typ  reduce.Type
	op   reduce.Op
}

// A Result is the outcome of one transfer. At four words, the compiler keeps it
// in registers.
type Result struct {
	Source, Tag int32
	Size        int64
	Err         error
}

// pack returns the result in one word, or zero if it does not fit.
func (r Result) pack() uint64 {
	if r.Err != nil || r.Size|int64(r.Source) > math.MaxUint16 {
		return 0
	}
	return uint64(r.Source)<<48 | uint64(r.Size)<<32 | 1<<31 | uint64(r.Tag)
}

func unpack(packed uint64) Result {
	return Result{Source: int32(packed >> 48), Size: int64(uint16(packed >> 32)), Tag: int32(packed & math.MaxInt32)}
}

// An Op is a send, a receive or a probe, which can be started again and again.
type Op struct {
	Spec
	comm *Comm
	// packed is the result of a transfer that was done within Start, or zero.
	// Wait reads it without the lock.
	packed atomic.Uint64

	// The matcher's lock guards the rest.
	closed bool
	starts uint64
	transfer
	listeners
}

// A transfer is one start of an operation. It is active until it has ended and
// has no references. Only then are waiters told.
type transfer struct {
	active, ended bool
	sentShort     bool // so the lane needs no flush
	refs          int  // copies and workers that are touching the buffer outside the lock
	ctx           context.Context
	result        Result

	inComm, inQueue queue.Entry[*Op]
	remote          *remoteRank // nil while a receive from any source is unmatched
	serial          uint64      // of a posted receive, or the count that acknowledges an eager send

	// Both ranks know a rendezvous message by id. A CTS has cleared it up to
	// allowed.
	rendezvous     bool
	id             uint32
	moved, allowed int64
	stage

	regs         *reg.Handle // of a send's buffer, or nil
	sharesRegs   bool        // regs belongs to a collective
	zeroCopyRefs int         // how many of the references are zero-copy sends
}

// Check returns what is wrong with an operation, whenever it might run.
func (c *Comm) Check(s *Spec) error {
	least := Any
	if s.Kind == Send {
		least = 0
	}
	switch {
	case s.Peer < least || s.Peer >= len(c.members):
		return errs.New(errs.ErrRange, "the group has ranks 0 to %d", len(c.members)-1)
	case s.Tag < least || s.Tag > math.MaxInt32:
		return errs.New(errs.ErrRange, "tags run from 0 to %d", math.MaxInt32)
	}
	return s.Buffer.Check(s.Kind == Receive)
}

// Prepare returns an operation that has passed Check.
func (c *Comm) Prepare(s Spec) *Op { return &Op{Spec: s, comm: c} }

// Start begins a transfer. If it returns an error, there is none.
func (op *Op) Start(ctx context.Context) error {
	c, m := op.comm, op.comm.matcher
	regs, err := c.registerFor(&op.Spec)
	if err != nil {
		return err
	}
	m.mu.Lock()
	if op.active {
		op.endIfCancelled()
	} else if c.mayReceiveHeld(&op.Spec) && !op.closed && op.callback == nil && ctx.Err() == nil {
		if result, ok := c.receiveHeld(op.class, op.Peer, op.Tag, op.Buffer.memory); ok {
			op.result = result
			op.publish(result.pack())
			m.mu.Unlock()
			return nil
		}
	}
	if err := op.start(ctx, regs); err != nil {
		m.unlock()
		regs.Release()
		return err
	}
	if op.active {
		op.publish(0)
		if op.callback != nil {
			op.watch()
		}
	} else {
		op.publish(op.result.pack())
	}
	m.flushStart(op, false)
	return nil
}

// publish avoids a needless store, which costs half of what Wait saves.
func (op *Op) publish(packed uint64) {
	if op.packed.Load() != packed {
		op.packed.Store(packed)
	}
}

// start leaves it to the caller to send the frames that it queues. If it
// succeeds, the transfer owns regs.
func (op *Op) start(ctx context.Context, regs *reg.Handle) error {
	c := op.comm
	if op.Kind == Send && op.Buffer.isShort() && !op.closed && !op.active {
		if r := c.remoteOf(op.Peer); c.sendShort(ctx, r, op.class, op.Tag, op.Buffer.memory) {
			c.matcher.serviced = r
			op.activate(ctx, r, regs)
			op.sentShort = true
			r.awaitAck(op)
			return nil
		}
	}
	stored, open := op.Buffer.inspect()
	switch {
	case op.closed:
		return errRequestClosed
	case op.active:
		return errActive
	case !open:
		return view.ErrRegionClosed
	case op.Kind != Probe && ctx.Err() != nil:
		return ctx.Err()
	}
	var found *message
	if op.Kind != Send {
		found = c.find(op)
	}
	if found == nil {
		if err := c.checkWait(ctx, op); err != nil {
			return err
		}
	}

	var r *remoteRank
	if found != nil {
		r = found.remote
	} else {
		r = c.remoteOf(op.Peer)
	}
	op.stored, c.matcher.serviced = stored, r
	if found != nil && regs == nil && op.receiveInline(found) {
		return nil
	}
	sent := op.Kind == Send && r.sendInline(op) // first, so that the rest is done while it travels

	op.activate(ctx, r, regs)
	switch {
	case found != nil:
		op.match(found)
	case op.Kind != Send:
		c.post(op)
	case sent:
		r.awaitAck(op)
	default:
		r.sends[op.class].Push(&op.inQueue, op)
		r.markPending()
	}
	return nil
}

func (op *Op) activate(ctx context.Context, r *remoteRank, regs *reg.Handle) {
	op.starts++
	op.active, op.ended, op.sentShort, op.rendezvous, op.regs = true, false, false, false, regs
	op.ctx, op.remote, op.result, op.moved, op.allowed = ctx, r, Result{}, 0, 0
	if op.Kind == Send {
		op.result.Source, op.result.Tag, op.result.Size = int32(op.comm.rank), int32(op.Tag), op.Buffer.size
	}
	op.comm.active.Push(&op.inComm, op)
}

// checkWait returns why an operation could never complete by waiting.
func (c *Comm) checkWait(ctx context.Context, op *Op) error {
	switch {
	case c.err != nil:
		return c.err
	case op.Peer == Any && c.allDeparted():
		return errAllDeparted
	case op.Peer != Any && c.byRank[c.members[op.Peer]].departed:
		return c.errDeparted(c.members[op.Peer])
	case op.Kind == Probe:
		return ctx.Err()
	}
	return nil
}

// endIfCancelled reports whether the transfer has ended.
func (op *Op) endIfCancelled() bool {
	if !op.active || op.ended {
		return true
	}
	err := op.ctx.Err()
	if err != nil {
		op.end(err)
	}
	return err != nil
}

// needsPeer is false for a receive that has its whole message, and is only saving it to a store.
func (op *Op) needsPeer() bool {
	return op.Kind != Receive || op.staged == nil || op.moved < op.result.Size
}

// end sets the transfer's result, if it has none, and removes it from every
// queue. Unless the caller has a reference, the operation may be in use
// elsewhere by the time this returns.
func (op *Op) end(err error) {
	if op.ended {
		return
	}
	op.ended, op.result.Err = true, err
	op.inQueue.Leave()
	if op.rendezvous {
		op.remote.endRendezvous(op)
	}
	if op.stopLoading != nil {
		op.stopLoading()
	}
	op.completeIfUnused()
}

// unref drops a reference, and ends the transfer if err is not nil. It reports
// whether the transfer goes on.
func (op *Op) unref(err error) bool {
	if err != nil {
		op.end(err)
	}
	op.refs--
	goesOn := !op.ended
	op.completeIfUnused()
	return goesOn
}

func (op *Op) completeIfUnused() {
	if !op.ended || op.refs > 0 || (op.regs != nil && op.releaseRegistrations()) {
		return
	}
	op.active, op.ctx = false, nil
	if op.stored {
		op.unstage()
	}
	op.inComm.Leave()
	if op.comm.closed {
		op.comm.removeIfIdle()
	}
	op.signal()
}

// Close cancels a transfer, and waits until its buffer is no longer touched. It
// does not wait for callbacks.
func (op *Op) Close() { op.closeWith(errRequestClosed) }

func (op *Op) closeWith(why error) {
	op.comm.matcher.mu.Lock()
	op.closed = true
	if op.active {
		op.end(why)
	}
	op.await(false)
}

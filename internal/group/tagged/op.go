package tagged

import (
	"context"
	"math"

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
	errActive        = errs.New(errs.ErrActive, "its previous run is still going")
)

// A Verb is what an operation does.
type Verb uint8

// The verbs.
const (
	Send Verb = iota
	Receive
	Probe
)

// A Spec says what an operation does on every run.
type Spec struct {
	Verb      Verb
	Peer, Tag int
	Buffer    Buffer

	class wire.Class
	// If op is set, a receive stores the result of combining the message and with.
	with []byte
	typ  reduce.Type
	op   reduce.Op
}

// A Result is the outcome of one run. At four words, the compiler keeps it in registers.
type Result struct {
	Source, Tag int32
	Size        int64
	Err         error
}

// An Op is a send, a receive or a probe, which can be run again and again.
type Op struct {
	Spec
	box *Box

	// The rest is guarded by the office's lock.
	closed bool
	runs   uint64
	run
	audience
}

// A run is active from its start until it has ended and nothing holds it. Only then is anyone told.
type run struct {
	active, ended bool
	holds         int // copies and workers that are touching the buffer outside the lock
	ctx           context.Context
	result        Result

	inBox, inQueue queue.Entry[*Op]
	route          *route // nil while a receive from any source is unmatched
	serial         uint64 // of a posted receive, or of an eager send among its route's

	// A large message is known to its route by id. It may move up to allowed.
	large          bool
	id             uint32
	moved, allowed int64
	stage

	lease       *reg.Handle // what is pinned of a send's buffer, or nil
	sharesLease bool        // it is a collective's
	loans       int         // how many of the holds are a card's
}

// Check returns what is wrong with an operation, whenever it might run.
func (b *Box) Check(s *Spec) error {
	least := Any
	if s.Verb == Send {
		least = 0
	}
	switch {
	case s.Peer < least || s.Peer >= len(b.members):
		return errs.New(errs.ErrRange, "the group has ranks 0 to %d", len(b.members)-1)
	case s.Tag < least || s.Tag > math.MaxInt32:
		return errs.New(errs.ErrRange, "tags run from 0 to %d", math.MaxInt32)
	}
	return s.Buffer.Check(s.Verb == Receive)
}

// Prepare returns an operation that has passed Check.
func (b *Box) Prepare(s Spec) *Op { return &Op{Spec: s, box: b} }

// Start begins a run. If it returns an error, there is none.
func (op *Op) Start(ctx context.Context) error {
	lease, err := op.box.prepareRun(&op.Spec)
	if err != nil {
		return err
	}
	o := op.box.office
	o.mu.Lock()
	if op.active {
		op.endIfCancelled()
	}
	if err := op.start(ctx, lease); err != nil {
		o.unlock()
		lease.Release()
		return err
	}
	if op.active && op.callback != nil {
		op.watch()
	}
	o.launch(op, false)
	return nil
}

// start leaves it to the caller to see to the output of the operation's route. If it succeeds, the run has the lease.
func (op *Op) start(ctx context.Context, lease *reg.Handle) error {
	b := op.box
	stored, open := op.Buffer.survey()
	switch {
	case op.closed:
		return errRequestClosed
	case op.active:
		return errActive
	case !open:
		return view.ErrRegionClosed
	case op.Verb != Probe && ctx.Err() != nil:
		return ctx.Err()
	}
	var found *letter
	if op.Verb != Send {
		found = b.find(op)
	}
	if found == nil {
		if err := b.obstacle(ctx, op); err != nil {
			return err
		}
	}

	var r *route
	if found != nil {
		r = found.route
	} else {
		r = b.routeTo(op.Peer)
	}
	op.stored, b.office.tended = stored, r
	op.runs++
	if found != nil && lease == nil && op.takeAtOnce(found) {
		return nil
	}
	sent := op.Verb == Send && r.sendAtOnce(op) // first, so that the rest is done while it travels

	op.active, op.ended, op.large, op.lease = true, false, false, lease
	op.ctx, op.route, op.result, op.moved, op.allowed = ctx, r, Result{}, 0, 0
	b.active.Push(&op.inBox, op)
	switch {
	case found != nil:
		op.match(found)
	case op.Verb != Send:
		b.post(op)
	default:
		op.result.Source, op.result.Tag, op.result.Size = int32(b.rank), int32(op.Tag), op.Buffer.size
		if sent {
			r.awaitAck(op)
		} else {
			r.sends[op.class].Push(&op.inQueue, op)
			r.stir()
		}
	}
	return nil
}

// obstacle returns why it is of no use for an operation to wait.
func (b *Box) obstacle(ctx context.Context, op *Op) error {
	switch {
	case b.err != nil:
		return b.err
	case op.Peer == Any && b.isDeserted():
		return errDeserted
	case op.Peer != Any && b.slots[b.members[op.Peer]].departed:
		return b.errDeparted(b.members[op.Peer])
	case op.Verb == Probe:
		return ctx.Err()
	}
	return nil
}

// endIfCancelled reports whether the run has ended.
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
	return op.Verb != Receive || op.staged == nil || op.moved < op.result.Size
}

// end settles the run's outcome, if it has none, and takes it out of every place where it could be found.
// Unless the caller has a hold, the operation may be someone else's by the time this returns.
func (op *Op) end(err error) {
	if op.ended {
		return
	}
	op.ended, op.result.Err = true, err
	op.inQueue.Leave()
	if op.large {
		op.route.forget(op)
	}
	if op.stopLoading != nil {
		op.stopLoading()
	}
	op.finishIfReleased()
}

// letGo ends a hold, and the run too if err is not nil. It reports whether the run goes on.
func (op *Op) letGo(err error) bool {
	if err != nil {
		op.end(err)
	}
	op.holds--
	goesOn := !op.ended
	op.finishIfReleased()
	return goesOn
}

func (op *Op) finishIfReleased() {
	if !op.ended || op.holds > 0 || (op.lease != nil && op.unpin()) {
		return
	}
	op.active, op.ctx = false, nil
	if op.stored {
		op.unstage()
	}
	op.inBox.Leave()
	if op.box.closed {
		op.box.removeIfIdle()
	}
	op.signal()
}

// Close cancels a run, and waits until its buffer is no longer touched. It does not wait for callbacks.
func (op *Op) Close() { op.retire(errRequestClosed) }

func (op *Op) retire(why error) {
	op.box.office.mu.Lock()
	op.closed = true
	if op.active {
		op.end(why)
	}
	op.await(false)
}

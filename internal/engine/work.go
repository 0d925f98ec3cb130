package engine

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/engine/pull"
)

// This file is the first phase of a transfer: its gate and its mover. Start calls a goroutine for the mover, but a
// waiter that comes sooner does the work itself, which saves waking two. Meanwhile the transfer's notification keeps its
// place in the peer's queue, and no lane sees its bytes.

// leaveUnclaimed is called under the lock.
func (r *Request) leaveUnclaimed(ctx context.Context, willWait bool) {
	r.unclaimed = ctx
	if r.background == nil && !willWait && !r.plan.Inline && !r.plan.TryInline {
		r.background = func() {
			defer r.agent.tasks.Release()
			r.claimWork(false)
		}
	}
}

func (r *Request) startWork(willWait bool) {
	switch {
	case willWait || r.plan.Inline:
		r.claimWork(willWait)
	case r.plan.TryInline && r.tryWork():
	case !r.agent.tasks.Acquire():
		r.mu.Lock()
		r.abort(errAgentClosed)
		r.unlock()
		r.claimWork(false)
	case r.plan.TryInline:
		parallel.Go(func() bool {
			defer r.agent.tasks.Release()
			return r.claimWork(false)
		})
	default:
		go r.background()
	}
}

// claim returns the context of the present transfer's work, or nil if someone else has begun it.
func (r *Request) claim() (ctx context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ctx, r.unclaimed = r.unclaimed, nil
	return ctx
}

// claimWork does the work, unless someone else has begun it. It reports whether it has, with nobody waiting.
func (r *Request) claimWork(willWait bool) (unawaited bool) {
	ctx := r.claim()
	return ctx != nil && r.work(ctx, nil, willWait)
}

// tryWork is claimWork if the work need not wait for a disk. Otherwise it leaves it unclaimed, and reports false.
func (r *Request) tryWork() bool {
	switch ctx := r.claim(); {
	case ctx == nil:
	case r.mover.(plan.TryMover).TryMove():
		r.endWork(true, r.plan.Path, nil, false)
	default:
		r.mu.Lock()
		defer r.mu.Unlock()
		r.unclaimed = ctx
		return false
	}
	return true
}

func (r *Request) startAtGate(ctx context.Context, gate Gate, willWait bool) {
	wait := gate.Mark()
	// Once the agent is closing the wait ends by itself, and it may have something to free.
	if willWait || !r.agent.tasks.Go(func() { r.work(ctx, wait, false) }) {
		r.work(ctx, wait, willWait)
	}
}

// work waits at the gate if there is one, calls the mover if there is one, and leaves the rest to the lanes.
func (r *Request) work(ctx context.Context, gate func(context.Context) error, willWait bool) (unawaited bool) {
	var err error
	if gate != nil {
		err = r.awaitGate(ctx, gate)
	}
	moved, path := false, ""
	if err == nil && r.mover != nil {
		path, err = r.move(ctx)
		moved = err == nil
		if why := r.plan.FallsBack(err); why != nil && ctx.Err() == nil {
			r.fallback.Store(why)
			err = nil
		}
	}
	return r.endWork(moved, path, err, willWait)
}

// move calls the mover, and pulls what could not be mapped. It returns the path for Stats, unless that is the link's.
func (r *Request) move(ctx context.Context) (path string, err error) {
	err = r.mover.Move(ctx, (*transfer)(r))
	if r.plan.Kind == plan.GPUDirect && r.size > 0 && r.Fallback() == nil {
		return plan.GPUDirectPath, err
	}
	peer := remote{r.peer}
	if r.plan.Kind != plan.IPC || !r.plan.MayPull || r.plan.FallsBack(err) == nil || !peer.HasRMA() {
		return r.plan.Path, err
	}
	r.mu.Lock()
	r.completed = 0
	r.mu.Unlock()
	return "", pull.Mover{Plan: &r.plan, Peer: peer}.Move(ctx, (*transfer)(r))
}

// awaitGate gives up as soon as the transfer cannot succeed.
func (r *Request) awaitGate(ctx context.Context, wait func(context.Context) error) error {
	ctx, stop := r.plan.Guards().Watch(ctx, errRegionClosed)
	defer stop()
	ctx, stop = guard.Set{&r.agent.tasks}.Watch(ctx, errAgentClosed)
	defer stop()
	if err := wait(ctx); err != nil {
		return guard.CauseOr(ctx, err)
	}
	return (*transfer)(r).Err()
}

func (r *Request) endWork(moved bool, path string, err error, willWait bool) (unawaited bool) {
	r.lockPeer()
	r.mu.Lock()
	if r.stopWork != nil {
		r.stopWork()
		r.stopWork = nil
	}
	if err != nil {
		r.abort(err)
	}
	r.working = false
	var link *link
	switch {
	case r.err != nil:
		if r.leftBehind != nil { // formatted, not wrapped: the kind is that of the cause
			r.err, r.leftBehind = fmt.Errorf("%w; %s", r.err, r.leftBehind.Error()), nil
		}
	case moved:
		r.issued, r.completed, r.path = r.size, r.size, cmp.Or(path, r.path)
		if r.notifyPending && r.link != nil {
			r.link.first.wake()
		}
	default:
		r.completed, link = 0, r.link
		if r.plan.UsesRMA(r.peer.attrs.RMA) {
			r.fallback.Store(nil) // which is as good as a mapping
		}
	}
	bulk, unawaited := r.bulk, !r.waiters.Any()
	r.unlockAndJoin()
	routed := r.routed
	r.unlockPeer()
	if link != nil {
		link.announce(r, routed, bulk, willWait)
	}
	return unawaited
}

// A transfer is a request as its mover sees it: a [plan.Transfer].
type transfer Request

func (t *transfer) Advance(n int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.completed += n
}

func (t *transfer) Err() error {
	r := (*Request)(t)
	r.mu.Lock()
	defer r.unlock()
	r.failIfCancelled()
	return r.err
}

func (t *transfer) FellBack(why error) { t.fallback.CompareAndSwap(nil, &why) }

func (t *transfer) LeftBehind(what error) {
	t.agent.config.Logger.Warn("an upload has not been cleaned up", "cause", what)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.leftBehind = cmp.Or(t.leftBehind, what)
}

package engine

import "context"

// This file finds a goroutine for a run that no lane carries. Start calls one, but a waiter that comes sooner does
// the work itself, which saves waking two.

// startOwnWork is called with the run's one hold taken, and unclaimed set.
func (r *Request) startOwnWork(willWait bool) {
	switch {
	case willWait || (r.pipe == nil && r.size <= localInline):
		r.claimOwnWork()
	case r.agent.tasks.Acquire():
		go r.background()
	default:
		r.mu.Lock()
		r.abort(errAgentClosed)
		r.mu.Unlock()
		r.claimOwnWork()
	}
}

// leaveUnclaimed is called under the lock.
func (r *Request) leaveUnclaimed(ctx context.Context, willWait bool) {
	r.unclaimed = ctx
	if r.background == nil && !willWait {
		r.background = func() {
			defer r.agent.tasks.Release()
			r.claimOwnWork()
		}
	}
}

// claimOwnWork does the present run's work, unless someone else has begun it.
func (r *Request) claimOwnWork() {
	r.mu.Lock()
	ctx := r.unclaimed
	r.unclaimed = nil
	r.mu.Unlock()
	r.doOwnWork(ctx)
}

func (r *Request) doOwnWork(claimed context.Context) {
	switch {
	case claimed == nil:
	case r.pipe != nil:
		r.endPipe(r.carryLegs(claimed))
	default:
		r.unref(r.copyLocal())
	}
}

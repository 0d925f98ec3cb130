package engine

import (
	"context"

	"github.com/ferry-xfer/ferry/internal/base/guard"
)

// This file holds runs back. One that waits at a gate stands as if the pipeline were carrying it: it has one
// hold, stopPipe ends its wait, its note keeps its place in the queue, and no lane sees its bytes.

// A Gate is the root package's.
type Gate interface {
	Mark() (wait func(context.Context) error)
}

// holdAtGate follows enqueue, under the same lock.
func (p *Peer) holdAtGate(r *Request) {
	r.dataEntry.Leave()
	p.piped.Push(&r.dataEntry, r)
}

// startAtGate is called with the run's one hold taken.
func (r *Request) startAtGate(ctx context.Context, gate Gate, willWait bool) {
	wait := gate.Mark()
	// Once the agent is closing the wait ends by itself, and it may have something to free.
	if willWait || !r.agent.spawn(func() { r.passGate(ctx, wait, false) }) {
		r.passGate(ctx, wait, willWait)
	}
}

func (r *Request) passGate(ctx context.Context, wait func(context.Context) error, willWait bool) {
	err := r.awaitGate(ctx, wait)
	if r.pipe != nil {
		if err == nil {
			err = r.carryLegs(ctx)
		}
		r.endPipe(err)
		return
	}

	r.mu.Lock()
	r.leavePipe(err)
	r.failIfCancelled()
	if r.peer == nil && r.err == nil {
		r.mu.Unlock()
		r.unref(r.copyLocal())
		return
	}
	var link *link
	if r.err == nil {
		link = r.peer.link
		if r.size > 0 {
			r.peer.queueFor(r.bulk).push(r)
		}
	}
	bulk := r.bulk
	r.refs--
	r.finishIfDone()
	r.mu.Unlock()
	if link != nil {
		link.announce(r, bulk, willWait)
	}
}

// awaitGate gives up as soon as the run has no future.
func (r *Request) awaitGate(ctx context.Context, wait func(context.Context) error) error {
	if wait == nil {
		return nil
	}
	ctx, stop := r.regionGuards().Watch(ctx, errRegionClosed)
	defer stop()
	ctx, stop = guard.Set{&r.agent.tasks}.Watch(ctx, errAgentClosed)
	defer stop()
	return causeOr(ctx, wait(ctx))
}

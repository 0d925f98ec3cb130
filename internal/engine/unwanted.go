package engine

import (
	"context"
	"math/bits"

	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file lets a failed run call off what a peer is doing for it in an object store. Were that stalled,
// the run's tags would stay taken, and its pull would fence every later write.

// queueCancel is called under the peer's lock.
func (l *lane) queueCancel(id int) {
	l.cancelPending |= 1 << id
	l.queueControl(controlCancel)
}

// sendCancel sends at most one frame. Settling a tag unmarks it, so it cannot have been used again.
func (l *lane) sendCancel() {
	l.peer.mu.Lock()
	lowest := l.cancelPending & -l.cancelPending
	l.cancelPending &^= lowest
	if l.cancelPending != 0 {
		l.control.Or(controlCancel)
	}
	l.peer.mu.Unlock()
	if l.unanswered&lowest != 0 {
		l.send(l.newHead(wire.Header{Op: wire.OpCancel, Slot: uint8(bits.TrailingZeros64(lowest))}))
	}
}

// receiveCancel ignores one that has crossed its reply.
func (l *lane) receiveCancel(id uint8) {
	if l.serving&(1<<id) != 0 {
		l.contextOf(id)
		l.answers[id].cancel()
	}
}

// contextOf returns the context of the work for a tag, which ends with a cancel or with the link.
func (l *lane) contextOf(id uint8) context.Context {
	a := &l.answers[id]
	if a.ctx == nil {
		a.ctx, a.cancel = context.WithCancel(l.link.ctx)
	}
	return a.ctx
}

// Package tagged carries tagged messages between the ranks of a group, as the tenant of an engine's lanes.
//
// A small message is sent at once, within credit, and waits at the receiver until it is matched. A large
// one is offered, and its bytes move only once a receive has accepted it. docs/reference/protocol.md has the frames.
//
// One lock guards all matching and all state of operations. Large copies are made outside it, under a
// hold that keeps the operation from being seen to end.
package tagged

import (
	"context"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/engine"
)

// farewell bounds how long Close waits for the other ranks to confirm that its last frames have come.
const farewell = 500 * time.Millisecond

// An Office is all the mail of one rank. Its ranks are those of the group that was joined.
type Office struct {
	routes       []*route
	ranksPerCore int // on this host, rounded up

	mu sync.Mutex
	// changed wakes those who wait for routes to open, or for a box or the office to close.
	changed sync.Cond
	boxes   map[uint64]*Box
	serial  uint64 // orders letters and receives
	closing bool
	// These two last until the lock is released.
	tended *route // the holder of the lock sees to this route's output
	woke   bool   // a parked goroutine has been woken

	spares [rooms]*letter // quicker to reach than the pools
	filler filler
	attention
	pins
}

// NewOffice returns an office for the given number of ranks.
func NewOffice(size, ranksPerCore int, pinning Pinning) *Office {
	o := &Office{ranksPerCore: ranksPerCore, boxes: make(map[uint64]*Box)}
	o.changed.L, o.Pinning, o.logged = &o.mu, pinning, make(map[stranger]struct{})
	for rank := range size {
		o.routes = append(o.routes, &route{office: o, rank: rank})
	}
	return o
}

// Tenant returns what carries the mail to and from a rank.
func (o *Office) Tenant(rank int) engine.Handler { return o.routes[rank] }

// AwaitRoutes returns -1 once every tenant has moved in, or a rank whose has not if ctx ends first. No
// operation may start before that.
func (o *Office) AwaitRoutes(ctx context.Context) (missing int) {
	o.mu.Lock()
	defer o.unlock()
	for _, r := range o.routes {
		if !o.await(ctx, func() bool { return r.line != nil }) {
			return r.rank
		}
	}
	return -1
}

// Line returns the one to a rank.
func (o *Office) Line(rank int) *engine.Endpoint {
	o.mu.Lock()
	defer o.unlock()
	return o.routes[rank].line
}

func (o *Office) await(ctx context.Context, condition func() bool) bool {
	defer context.AfterFunc(ctx, func() {
		o.mu.Lock()
		defer o.unlock()
		o.changed.Broadcast()
	})()
	for !condition() && ctx.Err() == nil {
		o.changed.Wait()
	}
	return condition()
}

func (o *Office) unlock() {
	o.tended, o.woke = nil, false
	o.mu.Unlock()
}

// Close closes every box. The engine's agent is closed next, which would discard what is still in a
// socket, so this gives the other ranks a moment to confirm that they have it all.
func (o *Office) Close() {
	o.mu.Lock()
	defer o.unlock()
	o.closing = true
	for _, b := range o.boxes {
		b.close()
	}
	ctx, cancel := context.WithTimeout(context.Background(), farewell)
	defer cancel()
	for _, r := range o.routes {
		o.await(ctx, r.isSettled)
	}
	for len(o.boxes) > 0 {
		o.changed.Wait()
	}
	o.closeCache()
}

// Abandon is Close for an office in which no operation has started, and whose agent has been closed.
func (o *Office) Abandon() {
	o.mu.Lock()
	defer o.unlock()
	o.closeCache()
}

func (o *Office) closeCache() {
	if o.cache != nil {
		o.cache.Close()
	}
}

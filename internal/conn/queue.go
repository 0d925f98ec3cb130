package conn

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/fdlimit"
)

const (
	queuePoll = 5 * time.Millisecond
	// While this many handshakes succeed in one grace period, the others are taken to be slow because of the load.
	// Evicting them would only make them start again.
	healthySuccesses = 100
	// backlogFactor bounds the connections that wait to enter a queue, as a multiple of its capacity.
	backlogFactor = 8
)

// A handshakeQueue bounds the connections that are at one stage of a handshake. When it is full, a new one evicts the
// oldest once that has had its grace period. So silent connections cannot lock peers out for long.
type handshakeQueue struct {
	capacity int
	grace    time.Duration

	mu              sync.Mutex
	pending         list.List // of pendingHandshake, oldest first
	noEvictionUntil time.Duration

	backlog     atomic.Int32
	backlogHead sync.Mutex // held by the one connection of the backlog that polls for room
}

type pendingHandshake struct {
	since time.Duration
	evict context.CancelFunc
}

// tryEnter returns nil if there is no room.
func (q *handshakeQueue) tryEnter(evict context.CancelFunc) (leave func(succeeded bool)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := clock.Now()
	if q.pending.Len() >= q.capacity {
		oldest := q.pending.Front()
		if now-oldest.Value.(pendingHandshake).since < q.grace || now < q.noEvictionUntil {
			return nil
		}
		q.pending.Remove(oldest).(pendingHandshake).evict()
	}
	entry := q.pending.PushBack(pendingHandshake{now, evict})
	return func(succeeded bool) {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.pending.Remove(entry)
		if succeeded {
			now := clock.Now()
			q.noEvictionUntil = min(max(q.noEvictionUntil, now)+q.grace/healthySuccesses, now+q.grace)
		}
	}
}

// enter waits for room. It returns nil only if ctx ends.
func (q *handshakeQueue) enter(ctx context.Context, evict context.CancelFunc) (leave func(succeeded bool)) {
	for leave = q.tryEnter(evict); leave == nil && clock.Sleep(ctx, queuePoll); {
		leave = q.tryEnter(evict)
	}
	return leave
}

// enterFromBacklog is enter for many goroutines at once. It also returns nil if they are too many, or hold descriptors
// that the handshakes in the queue need.
func (q *handshakeQueue) enterFromBacklog(ctx context.Context, evict context.CancelFunc) (leave func(succeeded bool)) {
	defer q.backlog.Add(-1)
	if int(q.backlog.Add(1)) > backlogFactor*q.capacity {
		return nil
	}
	q.backlogHead.Lock()
	defer q.backlogHead.Unlock()
	for leave = q.tryEnter(evict); leave == nil && !fdlimit.NearLimit() && clock.Sleep(ctx, queuePoll); {
		leave = q.tryEnter(evict)
	}
	return leave
}

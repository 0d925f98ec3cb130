// Package tagged sends tagged messages between the ranks of a group. It is an
// [engine.Handler] on each peer's first lane.
//
// A small message is eager: it is sent at once, within credit, and waits in the
// receiver's unexpected queue until it is matched. A large one uses a
// rendezvous: the sender announces it with an RTS (ready to send), and its
// bytes move only once a matching receive has answered with a CTS (clear to
// send). docs/reference/protocol.md has the frames. The smallest messages have a
// fast path on shared memory, in short.go.
//
// One lock guards all matching and the state of all operations. Large copies
// run outside it, with a reference that keeps the operation from completing.
package tagged

import (
	"context"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/engine"
)

// closeTimeout bounds how long Close waits for the other ranks to acknowledge
// its last frames.
const closeTimeout = 500 * time.Millisecond

// A Matcher holds all the messages, operations and communicators of one rank.
// It numbers ranks as the joined group does: those are world ranks.
type Matcher struct {
	remotes      []*remoteRank
	ranksPerCore int // on this host, rounded up

	mu sync.Mutex
	// changed wakes those who wait for ranks to connect, or for a communicator or
	// the matcher to close.
	changed sync.Cond
	comms   map[uint64]*Comm
	serial  uint64 // orders unexpected messages and posted receives
	closing bool
	// These two last until the lock is released.
	serviced *remoteRank // the lock's holder will send this rank's output, so it needs no wake-up
	woke     bool        // a parked goroutine has been woken

	spares [sizeClasses]*message // quicker to reach than the pools
	filler filler
	pollingPolicy
	registrar
}

// NewMatcher returns a matcher for the given number of ranks.
func NewMatcher(size, ranksPerCore int, config RegConfig) *Matcher {
	m := &Matcher{ranksPerCore: ranksPerCore, comms: make(map[uint64]*Comm)}
	m.changed.L, m.RegConfig, m.logged = &m.mu, config, make(map[unregisteredBuffer]struct{})
	for rank := range size {
		m.remotes = append(m.remotes, &remoteRank{matcher: m, rank: rank})
	}
	return m
}

// Handler returns the handler for the lane to a rank.
func (m *Matcher) Handler(rank int) engine.Handler { return m.remotes[rank] }

// AwaitConnected returns -1 once every rank is connected, or one that is not if
// ctx ends first. No operation may start before that.
func (m *Matcher) AwaitConnected(ctx context.Context) (missing int) {
	m.mu.Lock()
	defer m.unlock()
	for _, r := range m.remotes {
		if !m.await(ctx, func() bool { return r.endpoint != nil }) {
			return r.rank
		}
	}
	return -1
}

// Endpoint returns the endpoint to a rank.
func (m *Matcher) Endpoint(rank int) *engine.Endpoint {
	m.mu.Lock()
	defer m.unlock()
	return m.remotes[rank].endpoint
}

func (m *Matcher) await(ctx context.Context, condition func() bool) bool {
	defer context.AfterFunc(ctx, func() {
		m.mu.Lock()
		defer m.unlock()
		m.changed.Broadcast()
	})()
	for !condition() && ctx.Err() == nil {
		m.changed.Wait()
	}
	return condition()
}

func (m *Matcher) unlock() {
	m.serviced, m.woke = nil, false
	m.mu.Unlock()
}

// Close closes every communicator. The agent is closed next, which would
// discard what is still in a socket, so this waits briefly for the other ranks
// to acknowledge it all.
func (m *Matcher) Close() {
	m.mu.Lock()
	defer m.unlock()
	m.closing = true
	for _, c := range m.comms {
		c.close()
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for _, r := range m.remotes {
		m.await(ctx, r.isDrained)
	}
	for len(m.comms) > 0 {
		m.changed.Wait()
	}
	m.closeCache()
}

// Abandon is Close for a matcher in which no operation has started, and whose
// agent has been closed.
func (m *Matcher) Abandon() {
	m.mu.Lock()
	defer m.unlock()
	m.closeCache()
}

func (m *Matcher) closeCache() {
	if m.cache != nil {
		m.cache.Close()
	}
}

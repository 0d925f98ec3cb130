package engine

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/clock"
)

const (
	// A guest of a full lobby may stay for this fraction of the peer timeout.
	staysPerTimeout = 20
	lobbyPoll       = 5 * time.Millisecond
)

// A lobby bounds the connections that are at one stage of a handshake. When it is full a newcomer
// waits, but only until the oldest guest has had its time, so silent callers cannot lock peers out.
type lobby struct {
	mu     sync.Mutex
	guests list.List
}

type guest struct {
	since   time.Duration
	turnOut context.CancelFunc
}

// enter waits for a place. Its leave may be called more than once.
func (l *lobby) enter(ctx context.Context, config *Config, turnOut context.CancelFunc) (leave func(), err error) {
	for {
		if place := l.tryEnter(config, turnOut); place != nil {
			return func() {
				l.mu.Lock()
				defer l.mu.Unlock()
				l.guests.Remove(place)
			}, nil
		}
		if !sleep(ctx, lobbyPoll) {
			return nil, ctx.Err()
		}
	}
}

func (l *lobby) tryEnter(config *Config, turnOut context.CancelFunc) *list.Element {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := clock.Now()
	if l.guests.Len() >= config.Limits.Handshakes {
		oldest := l.guests.Front()
		if now-oldest.Value.(guest).since < config.PeerTimeout/staysPerTimeout {
			return nil
		}
		l.guests.Remove(oldest).(guest).turnOut()
	}
	return l.guests.PushBack(guest{now, turnOut})
}

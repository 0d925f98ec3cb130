package engine

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/clock"
)

const lobbyPoll = 5 * time.Millisecond

// A lobby bounds the connections that are at one stage of a handshake. When it is full a newcomer gets a
// place only once the oldest guest has had its stay, so silent callers cannot lock peers out for long.
type lobby struct {
	places int
	stay   time.Duration

	mu     sync.Mutex
	guests list.List
}

type guest struct {
	since   time.Duration
	turnOut context.CancelFunc
}

// enter returns nil if there is no place.
func (l *lobby) enter(turnOut context.CancelFunc) (leave func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := clock.Now()
	if l.guests.Len() >= l.places {
		oldest := l.guests.Front()
		if now-oldest.Value.(guest).since < l.stay {
			return nil
		}
		l.guests.Remove(oldest).(guest).turnOut()
	}
	place := l.guests.PushBack(guest{now, turnOut})
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.guests.Remove(place)
	}
}

// await is enter, but returns nil only if ctx ends.
func (l *lobby) await(ctx context.Context, turnOut context.CancelFunc) (leave func()) {
	for leave = l.enter(turnOut); leave == nil && clock.Sleep(ctx, lobbyPoll); {
		leave = l.enter(turnOut)
	}
	return leave
}

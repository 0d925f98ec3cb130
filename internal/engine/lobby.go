package engine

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
	lobbyPoll = 5 * time.Millisecond
	// While so many guests get through in the time of one stay, the others are taken to be slow because of the crowd.
	// Turning them out would only have them start again.
	briskPasses = 100
	// queuedPerPlace bounds those who queue for a lobby.
	queuedPerPlace = 8
)

// A lobby bounds the connections that are at one stage of a handshake. When it is full a newcomer gets a
// place only once the oldest guest has had its stay, so silent callers cannot lock peers out for long.
type lobby struct {
	places int
	stay   time.Duration

	mu     sync.Mutex
	guests list.List
	// Nobody is turned out before reprieveUntil.
	reprieveUntil time.Duration

	queued atomic.Int32
	head   sync.Mutex // is held by the one of those who looks for a place
}

type guest struct {
	since   time.Duration
	turnOut context.CancelFunc
}

// enter returns nil if there is no place. A guest says as it leaves whether it has got through.
func (l *lobby) enter(turnOut context.CancelFunc) (leave func(passed bool)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := clock.Now()
	if l.guests.Len() >= l.places {
		oldest := l.guests.Front()
		if now-oldest.Value.(guest).since < l.stay || now < l.reprieveUntil {
			return nil
		}
		l.guests.Remove(oldest).(guest).turnOut()
	}
	place := l.guests.PushBack(guest{now, turnOut})
	return func(passed bool) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.guests.Remove(place)
		if passed {
			now := clock.Now()
			l.reprieveUntil = min(max(l.reprieveUntil, now)+l.stay/briskPasses, now+l.stay)
		}
	}
}

// await is enter, but returns nil only if ctx ends.
func (l *lobby) await(ctx context.Context, turnOut context.CancelFunc) (leave func(passed bool)) {
	for leave = l.enter(turnOut); leave == nil && clock.Sleep(ctx, lobbyPoll); {
		leave = l.enter(turnOut)
	}
	return leave
}

// queue is await for many at once. It gives up if they are too many, or hold descriptors that the guests need.
func (l *lobby) queue(ctx context.Context, turnOut context.CancelFunc) (leave func(passed bool)) {
	defer l.queued.Add(-1)
	if int(l.queued.Add(1)) > queuedPerPlace*l.places {
		return nil
	}
	l.head.Lock()
	defer l.head.Unlock()
	for leave = l.enter(turnOut); leave == nil && !fdlimit.IsCrowded() && clock.Sleep(ctx, lobbyPoll); {
		leave = l.enter(turnOut)
	}
	return leave
}

package engine

import (
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
)

// This file lets a caller mirror "nothing yet" in a word of memory, so that its polls need not call the engine.

// A Watcher is told when polls would begin to find nothing, and when they might find something again. It is called under
// a lock, so it must not block or call the engine. It is forgotten after the second call.
type Watcher interface {
	Pending()
	Ready()
}

// watchAfter is the age from which a transfer is watched. That has the peer wake this side with its reply, and most
// small transfers end sooner, in a poll.
const watchAfter = 100 * time.Microsecond

// Watch does nothing unless a transfer has been under way for a while. That then ends with no further poll, and w is told
// before any waiter. It takes the place of an earlier watcher.
func (r *Request) Watch(w Watcher) {
	r.mu.Lock()
	r.catchUp()
	if !r.active || clock.Now()-r.began < watchAfter {
		r.mu.Unlock()
		return
	}
	r.watcher = w
	w.Pending()
	lane := r.addSleeper()
	r.mu.Unlock()
	if lane != nil {
		lane.flush()
	}
}

// WatchNotifications does nothing unless the application has none. The next one is reported to w before its sender is
// answered. The agent's closing is reported only if it has begun by now. It takes the place of an earlier watcher.
func (a *Agent) WatchNotifications(w Watcher) {
	q := &a.inboxes[ApplicationChannel]
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.first != nil {
		return
	}
	q.watcher = w
	w.Pending()
	if a.tasks.Closing() {
		tellReady(&q.watcher)
	}
}

func tellReady(w *Watcher) {
	if *w != nil {
		(*w).Ready()
		*w = nil
	}
}

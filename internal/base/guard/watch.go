package guard

import (
	"context"
	"sync"
)

// watchers are the users of a guard whose work waits on a network, and so must be told to leave.
type watchers struct {
	mu     sync.Mutex
	evicts map[*func()]struct{}
}

func (w *watchers) add(evict *func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.evicts == nil {
		w.evicts = make(map[*func()]struct{})
	}
	w.evicts[evict] = struct{}{}
}

func (w *watchers) remove(evict *func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.evicts, evict)
}

func (w *watchers) evictAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for evict := range w.evicts {
		(*evict)()
	}
}

// Watch returns a context that also ends, with the given cause, once any of the guards is barred. The set
// must stay as it is until stop is called.
func (s Set) Watch(ctx context.Context, cause error) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	evict := func() { cancel(cause) }
	for _, g := range s {
		// Bar sets its bit before it evicts, so it finds this watcher or has been seen here.
		g.watchers.add(&evict)
		if g.Closing() {
			evict()
		}
	}
	return ctx, func() {
		for _, g := range s {
			g.watchers.remove(&evict)
		}
		cancel(nil)
	}
}

// CauseOr returns why a context of Watch has ended, of which err is then a consequence, or else err.
func CauseOr(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

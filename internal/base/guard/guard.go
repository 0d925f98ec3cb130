// Package guard ties the lifetime of a resource to its users: a closed bit and a count in one
// atomic word.
package guard

import (
	"context"
	"sync"
	"sync/atomic"
)

const closing = 1 << 62

// A Guard admits users until it is closing. The zero value is open.
//
// A user holds it for one bounded piece of work. One that waits on a network does so under [Set.Watch].
// That is what lets Close return without a peer's help.
type Guard struct {
	state     atomic.Int64
	closeOnce sync.Once
	drained   sync.WaitGroup
	watchers  watchers
}

// Acquire admits one user, unless the guard is closing.
func (g *Guard) Acquire() bool {
	for {
		state := g.state.Load()
		if state&closing != 0 {
			return false
		}
		if g.state.CompareAndSwap(state, state+1) {
			return true
		}
	}
}

// Release ends one use.
func (g *Guard) Release() {
	if g.state.Add(-1) == closing {
		g.drained.Done()
	}
}

// Go runs f on a goroutine that is one user, so that Close waits for it. It reports false if the guard is closing.
func (g *Guard) Go(f func()) bool {
	if !g.Acquire() {
		return false
	}
	go func() {
		defer g.Release()
		f()
	}()
	return true
}

// Closing reports whether new users are turned away.
func (g *Guard) Closing() bool { return g.state.Load()&closing != 0 }

// StartClose turns new users away, without waiting for the present ones.
func (g *Guard) StartClose() {
	g.closeOnce.Do(func() {
		g.drained.Add(1)
		if g.state.Or(closing) == 0 {
			g.drained.Done()
		}
		g.watchers.evictAll()
	})
}

// Close calls StartClose and waits until the last user has left.
func (g *Guard) Close() {
	g.StartClose()
	g.drained.Wait()
}

// A Set is the guards that one piece of work needs. A guard may appear more than once.
type Set []*Guard

// Add includes g. It drops a repeat of the latest guard, which is the usual case.
func (s *Set) Add(g *Guard) {
	if n := len(*s); n == 0 || (*s)[n-1] != g {
		*s = append(*s, g)
	}
}

// Acquire takes every guard or none.
func (s Set) Acquire() bool {
	for i, g := range s {
		if !g.Acquire() {
			s[:i].Release()
			return false
		}
	}
	return true
}

// Release undoes a successful Acquire.
func (s Set) Release() {
	for _, g := range s {
		g.Release()
	}
}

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

// Watch returns a context that also ends, with the given cause, once any of the guards is closing. The set
// must stay as it is until stop is called.
func (s Set) Watch(ctx context.Context, cause error) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	evict := func() { cancel(cause) }
	for _, g := range s {
		// StartClose sets its bit before it evicts, so it finds this watcher or has been seen here.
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

// Package parallel runs the parts of one job at the same time: items on a bounded number of goroutines, attempts
// of which the first to succeed wins, and a long copy on whichever cores are idle.
package parallel

import (
	"context"
	"iter"
	"sync"
	"sync/atomic"
)

// Each calls work for every item, at most concurrency at once, and returns when all the calls have. The first
// failure cancels the others and is the result, unless ctx ended first: then its cause is.
func Each[T any](ctx context.Context, concurrency int, items iter.Seq[T], work func(context.Context, T) error) error {
	return each(ctx, make(fixedSlots, concurrency), items, work)
}

// slots bound the calls at once. Only one goroutine acquires.
type slots interface {
	acquire()
	release()
}

type fixedSlots chan struct{}

func (s fixedSlots) acquire() { s <- struct{}{} }
func (s fixedSlots) release() { <-s }

func each[T any](ctx context.Context, slots slots, items iter.Seq[T], work func(context.Context, T) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var failed atomic.Bool
	do := func(item T) {
		err := ctx.Err()
		if err == nil {
			err = work(ctx, item)
		}
		if err != nil {
			failed.Store(true)
			cancel(err)
		}
	}

	// Each item is handed on only when another follows it, so a job of one starts no goroutine.
	var others sync.WaitGroup
	var latest *T
	for item := range items {
		if previous := latest; previous != nil {
			others.Go(func() {
				do(*previous)
				slots.release()
			})
		}
		slots.acquire()
		latest = &item
		if failed.Load() {
			break
		}
	}
	if latest != nil {
		do(*latest)
	}
	others.Wait()
	if failed.Load() {
		return context.Cause(ctx)
	}
	return nil
}

// Range yields the numbers from 0 to n-1.
func Range(n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := 0; i < n && yield(i); i++ { //nolint:revive // the condition is the loop's work
		}
	}
}

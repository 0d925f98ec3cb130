package parallel

import (
	"context"
	"time"
)

// First makes up to count attempts, and returns the first success. Each starts once an earlier one has failed,
// or the one before has had its head start. It cancels the rest, waits for them, and undoes other successes.
//
// The winner's context lasts until release is called. If there is no winner, release is nil and failures has
// every attempt's error.
func First[T any](ctx context.Context, count int, headStart func(attempt int) time.Duration,
	attempt func(context.Context, int) (T, error), undo func(T),
) (winner T, release func(), failures []error) {
	type outcome struct {
		index int
		value T
		err   error
	}
	outcomes, failures := make(chan outcome, count), make([]error, count)
	var cancels []context.CancelFunc
	for running := 0; running > 0 || (release == nil && len(cancels) < count); {
		var overdue <-chan time.Time
		if index := len(cancels); release == nil && index < count {
			own, cancel := context.WithCancel(ctx)
			cancels, running, overdue = append(cancels, cancel), running+1, time.After(headStart(index))
			go func() {
				value, err := attempt(own, index)
				outcomes <- outcome{index, value, err}
			}()
		}
		var o outcome
		select {
		case <-overdue:
			continue
		case o = <-outcomes:
			running--
		}
		switch {
		case o.err != nil:
			failures[o.index] = o.err
			cancels[o.index]()
		case release != nil:
			undo(o.value)
		default:
			winner, release = o.value, cancels[o.index]
			for index, cancel := range cancels {
				if index != o.index {
					cancel()
				}
			}
		}
	}
	return winner, release, failures
}

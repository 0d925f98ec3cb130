// Package completion tells the waiters of an operation its result. The operation may be started again as soon as one
// of them has seen that, so each gets its own copy.
package completion

import "sync/atomic"

// Waiters are those of one operation. Its lock guards every method.
type Waiters[R any] struct {
	first *Waiter[R]
	// inline serves the first waiter, so that the usual wait does not allocate.
	inline      Waiter[R]
	inlineAdded bool          // since the latest Signal
	done        chan struct{} // made only if Done is called
}

// A Waiter is one call that waits. It polls Ready, and may then park.
type Waiter[R any] struct {
	// Ready is set from when the result has come until it is taken.
	Ready atomic.Bool

	next   *Waiter[R]
	result R
	parked bool
	wake   chan struct{}
}

// Closed is the Done channel of an operation that is not in progress.
var Closed = func() <-chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Add returns a waiter for the next Signal.
func (s *Waiters[R]) Add() *Waiter[R] {
	w := &s.inline
	if s.inlineAdded || w.Ready.Load() {
		w = new(Waiter[R])
	} else {
		s.inlineAdded = true
	}
	w.next, s.first = s.first, w
	return w
}

// Any reports whether the next Signal has anyone to tell.
func (s *Waiters[R]) Any() bool { return s.first != nil || s.done != nil }

// Done returns a channel that the next Signal closes, and reports whether this call has made it.
func (s *Waiters[R]) Done() (done <-chan struct{}, made bool) {
	made = s.done == nil
	if made {
		s.done = make(chan struct{})
	}
	return s.done, made
}

// Signal gives every waiter the result, and reports whether that has woken a goroutine.
func (s *Waiters[R]) Signal(result R) (woke bool) {
	if s.done != nil {
		close(s.done)
		s.done, woke = nil, true
	}
	next := s.first
	for s.first, s.inlineAdded = nil, false; next != nil; {
		w, parked := next, next.parked
		next, w.result, w.parked = w.next, result, false
		w.Ready.Store(true)
		if parked {
			w.wake <- struct{}{}
			woke = true
		}
	}
	return woke
}

// Park returns the channel to receive from in place of polling, or nil if the result has come. It needs the operation's lock.
func (w *Waiter[R]) Park() <-chan struct{} {
	if w.Ready.Load() {
		return nil
	}
	if w.wake == nil {
		w.wake = make(chan struct{}, 1)
	}
	w.parked = true
	return w.wake
}

// Take returns the result once it has come, and ends the waiter. One that has parked must first receive from its channel.
// It needs no lock.
func (w *Waiter[R]) Take() R {
	result := w.result
	w.Ready.Store(false)
	return result
}

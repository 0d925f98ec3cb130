package testkit

import (
	"context"
	"testing"
	"time"
)

// Patience bounds every wait for something that should happen. No test measures speed with it.
const Patience = 30 * time.Second

// Pause gives something that must not happen the time to happen.
const Pause = 50 * time.Millisecond

// Await returns what comes on the channel, or ends the test if nothing does.
func Await[T any](t testing.TB, event <-chan T, what string) (value T) {
	t.Helper()
	select {
	case value = <-event:
	case <-time.After(Patience):
		t.Fatalf("still waiting for %s", what)
	}
	return value
}

// Eventually waits for a condition to hold.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

// Begin makes a call on its own goroutine, and returns where its result will come.
func Begin(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

// WantPending checks that nothing comes on the channel for a while.
func WantPending[T any](t testing.TB, event <-chan T, what string) {
	t.Helper()
	select {
	case value := <-event:
		t.Fatalf("%s did not wait, and gave %v", what, value)
	case <-time.After(Pause):
	}
}

// Context ends with the test, or when patience runs out.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Cancelled returns a context that is done.
func Cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

package conformance

import (
	"context"
	"errors"
	"os/exec"
	"runtime/debug"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/fault"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A Constructor makes something, and returns what undoes that.
type Constructor func() (undo func() error, err error)

// WithFailingCalls runs test in a child. Its failEach runs a constructor once for each use that it makes of
// each call, with that use failing, and checks that nothing leaks. Every call must have been made.
func WithFailingCalls(t *testing.T, calls []fault.Call, test func(failEach func(name string, construct Constructor))) {
	if !InChild(t, func(command *exec.Cmd) error { return fault.Supervise(command, calls) }) {
		return
	}
	if err := fault.Submit(calls); err != nil {
		Lacks(t, "seccomp with a supervisor", err)
	}
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // a finalizer would close a leaked descriptor
	made := make(map[fault.Call]bool)
	test(func(name string, construct Constructor) {
		failures := 0
		for call, c := range calls {
			for n := 1; failOnce(t, name+", with "+c.Name, call, n, construct); n++ {
				failures, made[c] = failures+1, true
			}
		}
		t.Logf("%s: %d calls failed in turn", name, failures)
	})
	for _, c := range calls {
		if !made[c] {
			t.Errorf("no constructor makes the call %s", c.Name)
		}
	}
}

// failOnce reports whether there was an nth use to fail.
func failOnce(t *testing.T, name string, call, n int, construct Constructor) bool {
	before := leaktest.Take()
	var undo func() error
	var err error
	failed := fault.FailNth(call, n, func() { undo, err = construct() })
	if err == nil {
		Check(t, undo())
	}
	if errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("%s %d failing, hangs", name, n)
	}
	if err := before.Await(); err != nil {
		t.Fatalf("%s %d failing: %v", name, n, err)
	}
	if !failed {
		Check(t, err) // it works again after all that
	}
	return failed
}

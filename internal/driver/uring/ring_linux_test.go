package uring

import (
	"errors"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// Reads of a pipe stay in flight for as long as the test likes.
func TestARingThatFailsWaitsForWhatIsInFlight(t *testing.T) {
	calls := []fault.Call{{Number: unix.SYS_IO_URING_ENTER}}
	if !InChild(t, func(command *exec.Cmd) error { return fault.Supervise(command, calls) }) {
		return
	}
	if err := errors.Join(fault.Submit(calls), Do(false, nil)); err != nil {
		Lacks(t, "io_uring, or seccomp with a supervisor", err)
	}
	var pipe [2]int
	Check(t, unix.Pipe2(pipe[:], unix.O_CLOEXEC))
	defer func() { Check(t, errors.Join(unix.Close(pipe[0]), unix.Close(pipe[1]))) }()
	ops := make([]Op, 2*depth)
	for i := range ops {
		ops[i] = Op{FD: pipe[0], Vector: [][]byte{{0}}}
	}
	Must(unix.Write(pipe[1], Filled(1, 1)))

	ended := Begin(func() (err error) {
		fault.FailNth(0, 2, func() { err = Do(false, ops) })
		return err
	})
	WantPending(t, ended, "the batch")
	Must(unix.Write(pipe[1], Filled(1, depth-1)))
	WantError(t, Await(t, ended, "the batch"), fault.Injected, "io_uring_enter")
	for i, op := range ops {
		if want := 1 - i/depth; op.Result != want || int(op.Vector[0][0]) != want {
			t.Fatalf("operation %d is %+v", i, op)
		}
	}
}

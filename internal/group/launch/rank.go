package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// groupPoll is how often a stopping process group is looked at, since no call waits for one.
const groupPoll = 5 * time.Millisecond

// A RankError says how the first rank to fail ended.
type RankError struct {
	Rank   int
	Status syscall.WaitStatus
}

func (e *RankError) Error() string {
	if signal := e.Status.Signal(); e.Status.Signaled() {
		return fmt.Sprintf("rank %d was ended by signal %d (%v)", e.Rank, signal, signal)
	}
	return fmt.Sprintf("rank %d exited with status %d", e.Rank, e.Status.ExitStatus())
}

// ExitCode is the status as a shell gives it: 128 more than the signal, if there was one.
func (e *RankError) ExitCode() int {
	if e.Status.Signaled() {
		return 128 + int(e.Status.Signal())
	}
	return e.Status.ExitStatus()
}

type rank struct {
	number  int
	command *exec.Cmd
	relays  relays
	gate    *gate
	begun   chan struct{} // closed once the program runs, or the job has been told why not
}

func cannotStart(number int, err error) error {
	return fmt.Errorf("cannot start rank %d: %w", number, err)
}

func startRank(number int, command *exec.Cmd, out *output, gateLine []string, reaper reaper) (*rank, error) {
	// A terminal would suspend a background process group that read it, but lets another session do so.
	stdin, _ := command.Stdin.(*os.File)
	ownSession := stdin != nil && isTerminal(stdin)
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: ownSession, Setpgid: !ownSession}
	dieWithStarter(command.SysProcAttr)

	gate, err := newGate(gateLine, command)
	if err != nil {
		return nil, err
	}
	relays, err := out.attach(number, command)
	if err == nil {
		err = command.Start()
	}
	if err == nil {
		reaper.watch(command.Process.Pid)
		err = gate.open()
		if err != nil {
			_, _ = command.Process.Kill(), command.Wait()
			reaper.forget(command.Process.Pid)
		}
	}
	if err != nil {
		gate.close()
		relays.drain()
		return nil, err
	}
	relays.closeWriteEnds()
	return &rank{number, command, relays, gate, make(chan struct{})}, nil
}

func isTerminal(file *os.File) bool {
	_, err := unix.IoctlGetWinsize(int(file.Fd()), unix.TIOCGWINSZ)
	return err == nil
}

func (r *rank) supervise(ctx context.Context, grace time.Duration, fail func(error)) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if err := r.gate.await(); err != nil {
			fail(cannotStart(r.number, err))
		}
		close(r.begun)
		err := r.command.Wait()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			fail(&RankError{r.number, exit.Sys().(syscall.WaitStatus)})
		} else if err != nil {
			fail(fmt.Errorf("cannot wait for rank %d: %w", r.number, err))
		}
	}()
	select {
	case <-ended:
	case <-ctx.Done():
	}
	stopGroup(r.command.Process.Pid, grace)
	_ = r.command.Process.Kill() // in case it has left its group
	<-ended
}

// stopGroup sends nothing more once the group is seen to be empty, since its number may then be reused.
func stopGroup(leader int, grace time.Duration) {
	reaches := func(signal unix.Signal) bool { return unix.Kill(-leader, signal) == nil }
	if !reaches(unix.SIGTERM) || !reaches(unix.SIGCONT) { // a suspended process cannot act on SIGTERM
		return
	}
	for deadline := time.Now().Add(grace); reaches(0); time.Sleep(groupPoll) {
		if time.Now().After(deadline) {
			reaches(unix.SIGKILL)
			return
		}
	}
}

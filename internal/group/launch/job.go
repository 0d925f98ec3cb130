package launch

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/group/bootstrap"
)

// DefaultGrace is the time from SIGTERM to SIGKILL.
const DefaultGrace = 2 * time.Second

// A Job is some ranks of one program, on this host.
type Job struct {
	Size    int
	Program string // looked up in PATH
	Args    []string
	Env     []string // NAME=VALUE, beside this process's own

	Stdin          *os.File  // for rank 0; the others read nothing
	Stdout, Stderr io.Writer // get whole lines, one write at a time; nil discards
	Label          bool      // start each line with "[RANK] "

	Grace time.Duration // default: DefaultGrace
	// Reaper is the command line of a program that calls [Reap] on its standard input. Without one, the ranks'
	// children outlive a launcher that is killed.
	Reaper []string
	// Gate is the command line of a program, by its path, that calls [Pass]. Without one, the reaper misses the
	// children of a rank that has only just started.
	Gate []string
}

// Run starts the ranks, and returns once they have ended and their output is written. It stops them all at
// the first failure, which is the result: a [*RankError], the context's cause, or a failure to start or write.
//
// Each rank leads a process group, and whatever is left of that is stopped when the rank ends.
func (j Job) Run(ctx context.Context) error {
	if j.Size < 1 || j.Size > bootstrap.MaxSize {
		return errs.New(errs.ErrRange, "a job has from 1 to %d ranks, not %d", bootstrap.MaxSize, j.Size)
	}
	root, err := PrivateRoot()
	if err != nil {
		return fmt.Errorf("cannot make a directory for the ranks to meet in, in TMPDIR or /tmp: %w", err)
	}
	defer os.RemoveAll(filepath.Dir(root)) //nolint:errcheck // the job's result matters more
	reaper, err := startReaper(j.Reaper, filepath.Dir(root))
	if err != nil {
		return fmt.Errorf("cannot start the process that cleans up after the ranks: %w", err)
	}
	defer reaper.stop()
	env := slices.Concat(os.Environ(), j.Env, []string{
		SizeVariable + "=" + strconv.Itoa(j.Size), RootVariable + "=" + root, SecretVariable + "=" + rand.Text(),
	})

	// Linux kills a rank when the thread that started it ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	out := newOutput(j.Stdout, j.Stderr, j.Label, fail)
	var ranks sync.WaitGroup
	for number := 0; number < j.Size && ctx.Err() == nil; number++ {
		command := exec.Command(j.Program, j.Args...)
		command.Env = append(slices.Clip(env), RankVariable+"="+strconv.Itoa(number))
		if number == 0 && j.Stdin != nil {
			command.Stdin = j.Stdin
		}
		r, err := startRank(number, command, out, j.Gate, reaper)
		if err != nil {
			fail(cannotStart(number, err))
			break
		}
		ranks.Go(func() {
			r.supervise(ctx, cmp.Or(j.Grace, DefaultGrace), fail)
			reaper.forget(command.Process.Pid)
			r.relays.drain()
		})
		if number == 0 {
			<-r.begun // a program that cannot start is tried once
		}
	}
	ranks.Wait()
	out.finish()
	return context.Cause(ctx)
}

// PrivateRoot returns a socket's path, in a new directory that only this user can enter. That is in /tmp
// unless TMPDIR will do. A batch job often inherits a TMPDIR that its node lacks.
func PrivateRoot() (string, error) {
	const prefix, socket, longestNumber = "ferry-run-", "root", "4294967295"
	if parent := os.TempDir(); filepath.IsAbs(parent) && len(filepath.Join(parent, prefix+longestNumber, socket)) <= socketdir.MaxPath {
		if dir, err := os.MkdirTemp(parent, prefix); err == nil {
			return filepath.Join(dir, socket), nil
		}
	}
	dir, err := os.MkdirTemp("/tmp", prefix)
	return filepath.Join(dir, socket), err
}

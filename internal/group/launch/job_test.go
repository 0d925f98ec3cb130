package launch

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// script is a job whose grace outlasts the test's patience.
func script(size int, text string) Job {
	return Job{Size: size, Program: "sh", Args: []string{"-c", text}, Grace: 2 * Patience}
}

func outputOf(t *testing.T, job Job) string {
	t.Helper()
	var output strings.Builder
	job.Stdout = &output
	Check(t, job.Run(Context(t)))
	return output.String()
}

func wantLines(t *testing.T, text string, sorted ...string) {
	t.Helper()
	if got := slices.Sorted(strings.Lines(text)); !slices.Equal(got, sorted) {
		t.Fatalf("got %.100q, want %.100q", got, sorted)
	}
}

func pipe(t *testing.T) (readEnd, writeEnd *os.File) {
	readEnd, writeEnd, err := os.Pipe()
	Check(t, err)
	t.Cleanup(func() { _, _ = readEnd.Close(), writeEnd.Close() })
	return readEnd, writeEnd
}

// begin returns once the job has printed a line for each rank.
func begin(ctx context.Context, t *testing.T, job Job) (result <-chan error, rest io.Reader) {
	readEnd, writeEnd := pipe(t)
	job.Stdout = writeEnd
	result = Begin(func() error { return errors.Join(job.Run(ctx), writeEnd.Close()) })
	lines := bufio.NewReader(readEnd)
	for range job.Size {
		Must(lines.ReadString('\n'))
	}
	return result, lines
}

func TestRanksLearnTheirRankInfo(t *testing.T) {
	t.Setenv(RankVariable, "7")
	t.Setenv(SecretVariable, "inherited")
	var secrets []string
	for _, temp := range []string{ShortTempDir(t), "relative", "/absent", strings.Repeat("/long", 20)} {
		t.Setenv("TMPDIR", temp)
		job := script(2, `echo $FERRY_RANK $FERRY_SIZE $EXTRA $(ls -ld "${FERRY_ROOT%/*}" | cut -c-10) $FERRY_ROOT $FERRY_SECRET`)
		job.Env = []string{"EXTRA=extra"}
		output := outputOf(t, job)
		root, secret := strings.Fields(output)[4], strings.Fields(output)[5]
		shared := fmt.Sprintln(" 2 extra drwx------", root, secret)
		wantLines(t, output, "0"+shared, "1"+shared)
		WantError(t, ErrOf(os.Stat(filepath.Dir(root))), fs.ErrNotExist)
		if !filepath.IsAbs(root) || slices.Contains(secrets, secret) {
			t.Fatalf("the root is %s, and the secret %s", root, secret)
		}
		secrets = append(secrets, secret)
	}
}

func TestOnlyRankZeroHasTheInput(t *testing.T) {
	readEnd, writeEnd := pipe(t)
	job := script(3, `echo "read $(cat)"`)
	job.Stdin, job.Label = readEnd, true
	Must(writeEnd.WriteString("this"))
	Check(t, writeEnd.Close())
	wantLines(t, outputOf(t, job), "[0] read this\n", "[1] read \n", "[2] read \n")
}

func TestAJobThatCannotStart(t *testing.T) {
	WantError(t, script(0, "").Run(t.Context()), errs.ErrRange, "not 0")
	WantError(t, script(4097, "").Run(t.Context()), errs.ErrRange, "not 4097")
	WantError(t, script(1, "").Run(Cancelled()), context.Canceled)
	absent := Job{Size: 2, Program: "ferry-absent", Stdout: io.Discard}
	WantError(t, absent.Run(t.Context()), exec.ErrNotFound, "rank 0", "ferry-absent")
}

func TestTheFirstFailureStopsTheRest(t *testing.T) {
	for _, c := range []struct {
		end, phrase string
		code        int
	}{
		{"exit 3", "rank 1 exited with status 3", 3},
		{"kill -KILL $$", "rank 1 was ended by signal 9 (killed)", 137},
	} {
		job := script(3, `[ $FERRY_RANK = 1 ] && `+c.end+`; exec sleep 600`)
		err := Await(t, Begin(func() error { return job.Run(t.Context()) }), "the job")
		WantError(t, err, nil, c.phrase)
		if failure, ok := errors.AsType[*RankError](err); !ok || failure.ExitCode() != c.code {
			t.Fatalf("%v does not have the code %d", err, c.code)
		}
	}
}

func TestRanksMayCleanUpEvenIfSuspended(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	job := script(1, `trap 'wait; echo tidied; exit 1' TERM; (kill -STOP $$; echo ready; exec sleep 600) & wait`)
	result, rest := begin(ctx, t, job)
	cancel()
	WantError(t, Await(t, result, "the job"), context.Canceled)
	wantLines(t, string(Must(io.ReadAll(rest))), "tidied\n")
}

// watchProcesses has a script's processes hold a FIFO open, and returns a
// function that waits for all to have ended.
func watchProcesses(t *testing.T, job *Job) (awaitEnd func()) {
	path := t.TempDir() + "/fifo"
	Check(t, exec.Command("mkfifo", path).Run())
	job.Env, job.Args[1] = []string{"FIFO=" + path}, `exec 3>"$FIFO"; `+job.Args[1]
	ended := Begin(func() error { return ErrOf(os.ReadFile(path)) })
	return func() { Check(t, Await(t, ended, "every process to end")) }
}

func TestStubbornRanksAndTheirChildrenAreKilled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	job := script(1, `trap '' TERM; sleep 600 & echo ready; wait`)
	job.Grace = Pause
	awaitEnd := watchProcesses(t, &job)
	result, _ := begin(ctx, t, job)
	cancel()
	WantError(t, Await(t, result, "the job"), context.Canceled)
	awaitEnd()
}

func TestARankThatSucceedsLeavesNoChild(t *testing.T) {
	job := script(1, `sleep 600 &`)
	job.Grace = Pause
	awaitEnd := watchProcesses(t, &job)
	outputOf(t, job)
	awaitEnd()
}

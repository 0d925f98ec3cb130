package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestRunLabelsRanks(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t}
	command := sh.ferry("run", "-n", "2", "--", "sh", "-c", `echo $FERRY_RANK/$FERRY_SIZE $(cat)`)
	command.Stdin = strings.NewReader("input")
	wantText(t, sh.output(command), "[0] 0/2 input\n", "[1] 1/2\n")
	WantBytes(t, []byte(sh.succeeds("run", "--no-label", "-n1", "printf", "%s", "-n", "--help")), []byte("-n--help"))
}

func TestRunExitsAsTheFirstRankToFail(t *testing.T) {
	t.Parallel()
	for end, code := range map[string]int{"exit 7": 7, "kill $$": 128 + int(syscall.SIGTERM)} {
		command := terminal{T: t}.ferry("run", "-n", "3", "sh", "-c", `[ $FERRY_RANK = 2 ] && `+end+`; exec sleep 600`)
		WantError(t, command.Run(), nil, fmt.Sprint("exit status ", code))
		wantText(t, fmt.Sprint(command.Stderr), "Error: rank 2 ")
	}
}

func TestRunSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t, dir: t.TempDir()}
	sh.fails("-n is missing", "run", "true", "-n", "2")
	sh.fails("from 1 to 4096, not 0", "run", "-n", "0", "true")
	sh.fails(`"two"`, "run", "-n", "two", "true")
	sh.fails("usage: ferry run -n N", "run", "-n", "2", "--")
	sh.fails("cannot start rank 0: fork/exec ./absent: no such file", "run", "-n", "2", "./absent")
}

func TestRunKeepsHangUpsIgnored(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t}
	wantText(t, sh.output(sh.command("sh", "-c", `trap '' HUP; exec "$FERRY" run -n 1 sh -c 'kill -HUP $$; echo alive'`)), "[0] alive\n")
}

func TestNothingOutlivesRun(t *testing.T) {
	t.Parallel()
	for _, sent := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE, syscall.SIGKILL} {
		t.Run(sent.String(), func(t *testing.T) {
			t.Parallel()
			if sent == syscall.SIGHUP && signal.Ignored(sent) {
				t.Skip("the signal cannot stop the ranks here")
			}
			temp := ShortTempDir(t)
			command := terminal{T: t, env: []string{"TMPDIR=" + temp}}.ferry("run", "-n", "2", "sh", "-c", "sleep 600 & echo ready; wait")
			ended := startRanks(t, command, 2)
			Check(t, command.Process.Signal(sent))
			Check(t, Await(t, ended, "the ranks to end"))
			if err := command.Wait(); sent != syscall.SIGKILL {
				WantError(t, err, nil, "exit status 1")
				wantText(t, fmt.Sprint(command.Stderr), sent.String())
			}
			Check(t, os.Remove(temp)) // only if it is empty
		})
	}
}

// startRanks returns once each has printed a line. They inherit a pipe, whose end shows that all have ended.
func startRanks(t *testing.T, command *exec.Cmd, size int) (ended <-chan error) {
	readEnd, writeEnd, err := os.Pipe()
	Check(t, err)
	command.ExtraFiles = []*os.File{writeEnd}
	output := bufio.NewReader(Must(command.StdoutPipe()))
	process := Must(fault.Start(command))
	t.Cleanup(func() { _, _ = process.Kill(), readEnd.Close() })
	Check(t, writeEnd.Close())
	for range size {
		Must(output.ReadString('\n'))
	}
	return Begin(func() error { return ErrOf(io.ReadAll(readEnd)) })
}

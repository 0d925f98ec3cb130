package main

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A terminal runs the real command, in a directory and with variables of its own.
type terminal struct {
	*testing.T
	dir string
	env []string
}

func (t terminal) command(name string, args ...string) *exec.Cmd {
	command := exec.CommandContext(Context(t), name, args...)
	command.Dir, command.Stderr = t.dir, new(bytes.Buffer)
	command.Env = append(os.Environ(), commandVariable+"=1", RaceOptions(),
		"AWS_EC2_METADATA_DISABLED=true", "FERRY="+Must(os.Executable()))
	// Doctor would try this machine's own NICs and GPUs.
	command.Env = append(command.Env, "FERRY_RDMA_DEVICES=absent", "FERRY_FABRIC_PROVIDER=absent", "CUDA_VISIBLE_DEVICES=-1")
	command.Env = append(command.Env, t.env...)
	return command
}

func (t terminal) ferry(args ...string) *exec.Cmd { return t.command(Must(os.Executable()), args...) }

// succeeds returns what the command prints.
func (t terminal) succeeds(args ...string) string {
	t.Helper()
	return t.output(t.ferry(args...))
}

func (t terminal) output(command *exec.Cmd) string {
	t.Helper()
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s", command.Args[1:], err, command.Stderr)
	}
	return string(output)
}

var notForTerminals = regexp.MustCompile(`[\x00-\x09\x0b-\x1f\x7f-\x9f\x{fffd}]|[\w-]{64}@`)

// fails checks that the command names the cause, and prints no control character and no credential.
func (t terminal) fails(cause string, args ...string) string {
	t.Helper()
	command := t.ferry(args...)
	output, _ := command.Output()
	all := string(output) + command.Stderr.(*bytes.Buffer).String()
	if command.ProcessState.ExitCode() != 1 || !strings.Contains(all, cause) || notForTerminals.MatchString(all) {
		t.Fatalf("%q: %v with %q, want %q", args, command.ProcessState, all, cause)
	}
	return all
}

// start returns the line that a server prints, and interrupts it when the test ends.
func (t terminal) start(server *exec.Cmd) string {
	t.Helper()
	server.Cancel = func() error { return server.Process.Signal(os.Interrupt) }
	server.WaitDelay = Patience
	output := bufio.NewScanner(Must(server.StdoutPipe()))
	Check(t, server.Start())
	t.Cleanup(func() {
		_ = server.Wait()
		if !server.ProcessState.Success() {
			t.Errorf("the server ended with %v\n%s", server.ProcessState, server.Stderr)
		}
	})
	output.Scan()
	return output.Text()
}

// serve returns the URL of a new server.
func (t terminal) serve(args ...string) string {
	t.Helper()
	return urlIn(t.start(t.ferry(append([]string{"serve"}, args...)...)))
}

// serveHere is serve --write in this process, for a test that needs too many servers to start one for each.
func serveHere(t *testing.T, dir string) string {
	printed, out := io.Pipe()
	ended := Begin(func() error {
		defer out.Close() //nolint:errcheck // it cannot fail
		return (&service{dir: dir, write: true}).run(t.Context(), out, io.Discard)
	})
	t.Cleanup(func() { Check(t, Await(t, ended, "the server to end")) })
	line, err := bufio.NewReader(printed).ReadString('\n')
	Check(t, err)
	return urlIn(line)
}

var urlIn = regexp.MustCompile(`ferry://[^ ']+`).FindString

func wantText(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Fatalf("%q does not have %q", text, phrase)
		}
	}
}

package conformance

import (
	"errors"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const (
	puppetVariable = "FERRY_TEST_PUPPET"
	repliesFile    = 3
	// FirstExtraFile is a puppet's descriptor for the first of its command's ExtraFiles.
	FirstExtraFile = repliesFile + 1
)

// IsHelper reports whether this process was started by a Puppeteer.
func IsHelper() bool { return os.Getenv(puppetVariable) != "" }

// A Launcher starts processes that each have one agent of a harness.
type Launcher struct {
	args []string // that run only the test or benchmark that made it
}

// Launcher must be called early in a test. A puppet is the same test, run again as far as this call,
// which in a puppet never returns.
func (h Harness) Launcher(t testing.TB) *Launcher {
	if IsHelper() {
		server := rpc.NewServer()
		Check(t, server.RegisterName("puppet", &Service{t: t, harness: h}))
		server.ServeConn(pipes{os.Stdin, os.NewFile(repliesFile, "replies")})
		os.Exit(0)
	}
	if _, ok := t.(*testing.B); ok {
		return &Launcher{[]string{"-test.run", "^$", "-test.bench", PatternOf(t)}}
	}
	return &Launcher{[]string{"-test.run", PatternOf(t)}}
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

// A Helper is a process that calls the library only when it is told to.
type Helper struct {
	*fault.Process
	Ticket string

	t      testing.TB
	client *rpc.Client
}

// Command returns the command for Start, which the caller may confine first.
func (p *Launcher) Command(t testing.TB) *exec.Cmd {
	command := exec.Command(Must(os.Executable()), p.args...)
	// A killed puppet cannot remove its temporary files, nor report a race as it exits.
	command.Env = append(os.Environ(), puppetVariable+"=1", "TMPDIR="+t.TempDir(), RaceOptions("halt_on_error=1"))
	command.Stdout, command.Stderr = os.Stderr, os.Stderr
	return command
}

// Start returns a puppet whose agent listens, on the given address if that is not empty. It is killed
// when the test ends.
func (p *Launcher) Start(t testing.TB, command *exec.Cmd, listen string) *Helper {
	replies, theirEnd, err := os.Pipe()
	Check(t, err)
	orders := Must(command.StdinPipe())
	command.ExtraFiles = append([]*os.File{theirEnd}, command.ExtraFiles...)
	process, err := fault.Start(command)
	Check(t, errors.Join(err, theirEnd.Close()))
	puppet := &Helper{Process: process, t: t, client: rpc.NewClient(pipes{replies, orders})}
	t.Cleanup(func() {
		Check(t, errors.Join(process.Kill(), replies.Close()))
	})
	puppet.Ticket = puppet.call("Listen", Args{Target: listen})
	return puppet
}

func (p *Helper) call(method string, order Args) (answer string) {
	p.t.Helper()
	Check(p.t, Await(p.t, p.client.Go("puppet."+method, order, &answer, nil).Done, "the puppet").Error)
	return answer
}

// Share has the puppet share Noise(seed, size) under a name, for reading and writing.
func (p *Helper) Share(name string, seed byte, size int) {
	p.call("Share", Args{Share: name, Seed: seed, Size: size})
}

// Renew renews the latest share that the puppet has lent.
func (p *Helper) Renew(ttl time.Duration) { p.call("Renew", Args{TTL: ttl}) }

// WantNoise checks that what the puppet has lent holds Noise(seed).
func (p *Helper) WantNoise(seed byte) { p.t.Helper(); p.call("Verify", Args{Seed: seed}) }

func (p *Helper) wantNotification(want string) {
	p.t.Helper()
	if got := p.call("NextNotification", Args{}); got != want {
		p.t.Fatalf("the puppet got notification %q, want %q", got, want)
	}
}

// churn has the puppet write Noise(seed) to a share, or read and check it, until that fails. It returns
// once the first copy is done.
func (p *Helper) churn(ticket, share string, write bool, seed byte) {
	p.call("Churn", Args{Target: ticket, Share: share, Write: write, Seed: seed})
}

// outcome waits for the error that ended the churn.
func (p *Helper) outcome() string { return p.call("Outcome", Args{}) }

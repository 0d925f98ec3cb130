package conformance

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const (
	helperVariable = "FERRY_TEST_HELPER"
	repliesFile    = 3
	// FirstExtraFile is a helper's descriptor for the first of its command's ExtraFiles.
	FirstExtraFile = repliesFile + 1
)

// IsHelper reports whether this process was started by a Launcher.
func IsHelper() bool { return os.Getenv(helperVariable) != "" }

// A Launcher starts processes that each have one agent of a harness.
type Launcher struct {
	args []string // that run only the test or benchmark that made it
}

// Launcher must be called early in a test. A helper is the same test, run again as far as this call,
// which in a helper never returns.
func (h Harness) Launcher(t testing.TB) *Launcher {
	if IsHelper() {
		server := rpc.NewServer()
		Check(t, server.RegisterName("helper", &Service{t: t, harness: h}))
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
	// A killed helper cannot remove its temporary files, nor report a race as it exits.
	command.Env = append(os.Environ(), helperVariable+"=1", "TMPDIR="+t.TempDir(), RaceOptions("halt_on_error=1"))
	command.Stdout, command.Stderr = os.Stderr, os.Stderr
	return command
}

// Start returns a helper whose agent listens, on the given address if that is not empty. It is killed
// when the test ends.
func (p *Launcher) Start(t testing.TB, command *exec.Cmd, listen string) *Helper {
	replies, theirEnd, err := os.Pipe()
	Check(t, err)
	calls := Must(command.StdinPipe())
	command.ExtraFiles = append([]*os.File{theirEnd}, command.ExtraFiles...)
	process, err := fault.Start(command)
	Check(t, errors.Join(err, theirEnd.Close()))
	helper := &Helper{Process: process, t: t, client: rpc.NewClient(pipes{replies, calls})}
	t.Cleanup(func() {
		Check(t, errors.Join(process.Kill(), replies.Close()))
	})
	helper.Ticket = helper.call("Listen", Args{Target: listen})
	return helper
}

func (p *Helper) call(method string, args Args) (answer string) {
	p.t.Helper()
	Check(p.t, Await(p.t, p.client.Go("helper."+method, args, &answer, nil).Done, "the helper").Error)
	return answer
}

// Share has the helper share Noise(seed, size) under a name, for reading and writing.
func (p *Helper) Share(name string, seed byte, size int) {
	p.call("Share", Args{Share: name, Seed: seed, Size: size})
}

// Renew renews the latest share that the helper has made.
func (p *Helper) Renew(ttl time.Duration) { p.call("Renew", Args{TTL: ttl}) }

// WantNoise checks that what the helper has shared holds Noise(seed).
func (p *Helper) WantNoise(seed byte) { p.t.Helper(); p.call("Verify", Args{Seed: seed}) }

// Connect has the helper dial an agent.
func (p *Helper) Connect(ticket string) { p.call("Connect", Args{Target: ticket}) }

// WantNotification checks the helper's next one.
func (p *Helper) WantNotification(want string) {
	p.t.Helper()
	if got := p.call("NextNotification", Args{}); got != want {
		p.t.Fatalf("the helper got notification %q, want %q", got, want)
	}
}

// startCopyLoop has the helper write Noise(seed) to a share, or read and check it, until that fails. It returns
// once the first copy is done.
func (p *Helper) startCopyLoop(ticket, share string, write bool, seed byte) {
	p.call("StartCopyLoop", Args{Target: ticket, Share: share, Write: write, Seed: seed})
}

// waitCopyLoop waits for the error that ended the copy loop.
func (p *Helper) waitCopyLoop() string { return p.call("WaitCopyLoop", Args{}) }

// Args is the argument of every method of Service.
type Args struct {
	Target, Share string
	Seed          byte
	Size          int
	Write         bool
	TTL           time.Duration
}

// Service is the helper's end. It is exported for net/rpc, and the methods of Helper explain it.
type Service struct {
	t        testing.TB
	harness  Harness
	agent    *ferry.Agent
	shared   buffer
	share    *ferry.Share
	copyLoop <-chan error
}

// Listen starts the agent, which never gives up on a peer.
func (s *Service) Listen(o Args, ticket *string) (err error) {
	config := s.harness.Config()
	config.PeerTimeout = time.Hour
	if o.Target != "" {
		config.Listen = o.Target
	}
	s.agent, err = ferry.NewAgent("helper", config)
	if err == nil {
		*ticket = s.agent.Ticket()
	}
	return err
}

// Share shares a new buffer.
func (s *Service) Share(o Args, _ *string) (err error) {
	s.shared = s.harness.newBuffer(s.t, s.agent, Noise(o.Seed, o.Size))
	s.share, err = s.agent.Share(s.shared.All(), ferry.ShareOptions{Name: o.Share, Access: ferry.Read | ferry.Write, Mappable: s.harness.Mappable})
	return err
}

// Connect dials an agent.
func (s *Service) Connect(o Args, _ *string) error {
	return ErrOf(s.agent.Connect(context.Background(), o.Target))
}

// Renew renews its share.
func (s *Service) Renew(o Args, _ *string) error { return s.share.Renew(o.TTL) }

// Verify checks the latest buffer that was shared.
func (s *Service) Verify(o Args, _ *string) error { return verify(s.shared, o.Seed) }

func verify(b buffer, seed byte) error {
	if !bytes.Equal(b.content(), Noise(seed, int(b.Size()))) {
		return errors.New("the helper has the wrong bytes")
	}
	return nil
}

// NextNotification waits for one.
func (s *Service) NextNotification(_ Args, text *string) error {
	notification, err := s.agent.NextNotification(context.Background())
	*text = string(notification.Data)
	return err
}

// StartCopyLoop starts to copy.
func (s *Service) StartCopyLoop(o Args, _ *string) error {
	ctx := context.Background()
	remote := Must(Must(s.agent.Connect(ctx, o.Target)).Open(ctx, o.Share))
	local := s.harness.newBuffer(s.t, s.agent, Noise(o.Seed, int(remote.Size())))
	once := func() error {
		if o.Write {
			return s.agent.Copy(ctx, remote.All(), local.All(), noOptions)
		}
		if err := s.agent.Copy(ctx, local.All(), remote.All(), noOptions); err != nil {
			return err
		}
		return verify(local, o.Seed)
	}
	if err := once(); err != nil {
		return err
	}
	s.copyLoop = Begin(func() (err error) {
		for deadline := time.Now().Add(Patience); err == nil && time.Now().Before(deadline); {
			err = once()
		}
		return err
	})
	return nil
}

// WaitCopyLoop waits for the copy loop to end.
func (s *Service) WaitCopyLoop(_ Args, text *string) error {
	if err := <-s.copyLoop; err != nil {
		*text = err.Error()
	}
	return nil
}

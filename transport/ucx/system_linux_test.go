package ucx_test

import (
	"errors"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func usedCPU() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // which fails only on a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// wantNoSpinning allows a twentieth of a core, which other load can only lower.
func wantNoSpinning(t *testing.T) {
	t.Helper()
	const period = 300 * time.Millisecond
	Eventually(t, "the process to stop spinning", func() bool {
		before := usedCPU()
		time.Sleep(period)
		used := usedCPU() - before
		t.Logf("%v of CPU in %v", used, period)
		return used < period/20
	})
}

func TestNothingSpins(t *testing.T) {
	for _, transports := range []string{"tcp", "shm"} {
		t.Run(transports, func(t *testing.T) {
			const size = 8 << 20
			h := harness(t, transports)
			launcher := h.Launcher(t)
			helper := launcher.Start(t, launcher.Command(t), "")
			helper.Share("pool", 1, size)
			config := h.Config()
			config.PeerTimeout = time.Hour
			p := conformance.Connect(t, conformance.NewAgent(t, "agent", config), helper.Ticket)
			theirs, mine := Must(p.Peer.Open(p.Ctx, "pool")), p.Local(Noise(2, size))
			Check(t, p.Copy(theirs.All(), mine.All()))
			wantNoSpinning(t)

			Check(t, helper.Freeze())
			write := p.Start(theirs.Blocks(1024).Pick([]int{0, 2, 4, 6}), mine.Range(0, 4096), "")
			filling := p.Start(theirs.All(), mine.All(), "")
			wantNoSpinning(t)
			Check(t, errors.Join(helper.Thaw(), write.Wait(), filling.Wait()))
		})
	}
}

func TestACopyAllocatesNothing(t *testing.T) {
	p := harness(t, "tcp").NewPair(t)
	mine, theirs := p.Local(make([]byte, 1<<20)).All(), p.Remote(make([]byte, 1<<20)).All()
	for _, request := range []*ferry.Request{Must(p.Initiator.Prepare(mine, theirs)), Must(p.Initiator.Prepare(theirs, mine))} {
		copyOnce := func() {
			Check(t, errors.Join(request.Start(p.Ctx, ferry.CopyOptions{}), request.Wait(), request.Fallback()))
		}
		if n := testing.AllocsPerRun(200, copyOnce); n > 0 {
			t.Errorf("a copy makes %v allocations", n)
		}
	}
}

func TestASetUpThatFailsLeavesNothing(t *testing.T) {
	h := harness(t, "tcp")
	calls := []fault.Call{
		{Name: "bind", Number: unix.SYS_BIND},
		{Name: "listen", Number: unix.SYS_LISTEN},
		{Name: "connect", Number: unix.SYS_CONNECT},
		{Name: "eventfd", Number: unix.SYS_EVENTFD2},
		{Name: "dup", Number: unix.SYS_FCNTL, Arg: 2, Value: unix.F_DUPFD_CLOEXEC},
		{Name: "dup3", Number: unix.SYS_DUP3},
		{Name: "list descriptors", Number: unix.SYS_OPENAT, Arg: 3, Value: unix.O_RDONLY | unix.O_CLOEXEC | unix.O_DIRECTORY},
		{Name: "populate", Number: unix.SYS_MADVISE, Arg: 3, Value: unix.MADV_POPULATE_WRITE},
	}
	conformance.WithFailingCalls(t, calls, func(failEach func(string, conformance.Constructor)) {
		config := h.Config()
		config.PeerTimeout = time.Hour
		owner, dialer := conformance.NewAgent(t, "owner", config), conformance.NewAgent(t, "dialer", config)
		failEach("NewAgent", func() (func() error, error) {
			agent, err := ferry.NewAgent("new", config)
			return agent.Close, err
		})
		failEach("Connect", func() (func() error, error) {
			peer, err := dialer.Connect(Context(t), owner.Ticket())
			return func() error { return errors.Join(peer.Notify(Context(t), nil), peer.Close()) }, err
		})
	})
}

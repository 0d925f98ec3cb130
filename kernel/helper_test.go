package kernel_test

import (
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/ebitengine/purego"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/driver/kernelring"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/kernel"
)

func TestMain(m *testing.M) { cudatest.Main(m) }

const (
	headers  = "../cmd/libferry"
	patience = time.Minute
)

var header struct {
	sync.Once
	library uintptr
}

// A ring has the functions of ferry_kernel.h, as the C compiler has made them.
type ring struct {
	*kernel.Ring
	t testing.TB
}

func newRing(t testing.TB, agent *ferry.Agent, slots int) ring {
	if _, err := exec.LookPath("cc"); err != nil {
		Lacks(t, "C compiler", err)
	}
	header.Do(func() {
		path := filepath.Join(t.TempDir(), "threads.so")
		cc := exec.Command("cc", "-O2", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-shared", "-fPIC", "-I", headers, "-o", path, "testdata/threads.c")
		if output, err := cc.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		header.library = Must(purego.Dlopen(path, purego.RTLD_NOW))
	})
	return ring{Closing(t, Must(kernel.NewRing(agent, kernel.Options{Device: kernel.NoDevice, Slots: slots}))), t}
}

func (r ring) call(name string, args ...uint64) uint64 {
	all := []uintptr{r.Pointer()}
	for _, arg := range args {
		all = append(all, uintptr(arg))
	}
	result, _, _ := purego.SyscallN(Must(purego.Dlsym(header.library, name)), all...)
	return uint64(result)
}

func (r ring) start(request, signal kernel.Handle) uint64 {
	return r.call("start", uint64(request), uint64(signal))
}

func (r ring) put(dst kernel.Handle, dstOffset uint64, src kernel.Handle, srcOffset, size uint64, signal kernel.Handle) uint64 {
	return r.call("put", uint64(dst), dstOffset, uint64(src), srcOffset, size, uint64(signal))
}

func (r ring) wait(serial uint64, timeout time.Duration) kernelring.Status {
	return kernelring.Status(r.call("await", serial, uint64(timeout)))
}

func (r ring) waitSignal(signal kernel.Handle, count uint64, timeout time.Duration) kernelring.Status {
	return kernelring.Status(r.call("await_signal", uint64(signal), count, uint64(timeout)))
}

func (r ring) want(serial uint64, want kernelring.Status) {
	r.t.Helper()
	if got := r.wait(serial, patience); got != want {
		r.t.Errorf("command %d has status %d, want %d: %v", serial, got, want, r.Err())
	}
}

func (r ring) wantSignal(signal kernel.Handle, count uint64, want kernelring.Status) {
	r.t.Helper()
	timeout := patience
	if want == kernelring.Pending {
		timeout = 10 * time.Millisecond
	}
	if got := r.waitSignal(signal, count, timeout); got != want {
		r.t.Errorf("the wait for %d has status %d, want %d: %v", count, got, want, r.Err())
	}
}

func (r ring) region(region *ferry.Region) kernel.Handle { return Must(r.AddRegion(region)) }

// A link is a ring at each agent of a pair, and a signal from the initiator's to the owner's.
type link struct {
	*conformance.Pair
	sender, receiver ring
	raised, awaited  kernel.Handle
}

func newLink(t testing.TB, config func() ferry.Config, slots int) link {
	p := conformance.Harness{Config: config}.NewPair(t)
	l := link{Pair: p, sender: newRing(t, p.Initiator, slots), receiver: newRing(t, p.Owner, 0)}
	l.awaited = Must(l.receiver.NewSignal("s", conformance.WantEvent(t, p.Owner, ferry.PeerJoined, "initiator").Peer))
	l.raised = Must(l.sender.OpenSignal(p.Ctx, p.Peer, "s"))
	return l
}

func by(transport ferry.Transport) func() ferry.Config {
	return func() ferry.Config {
		return ferry.Config{Listen: "127.0.0.1:0", Transports: []ferry.Transport{transport}}
	}
}

var byTCP = by(ferry.TCP())

// stuck returns a region of the owner's whose writes wait for unblock.
func (l link) stuck(t *testing.T) (remote kernel.Handle, entered <-chan struct{}, unblock func()) {
	store, entered, unblock := conformance.BlockedStore(t, 8)
	_, region := l.Share(Must(l.Owner.Attach(store)).All())
	return l.sender.region(region), entered, unblock
}

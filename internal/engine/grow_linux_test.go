package engine

import (
	"context"
	"net"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/cgroup"
	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/transport/shm"
	"github.com/ferry-xfer/ferry/internal/transport/tcp"
)

// pacedTCP has the kernel hold each bulk lane to pacedRate, as some networks do.
type pacedTCP struct {
	tcp.Transport
	bulkLanes int
}

const pacedRate = 30e6 // bytes a second

func (p pacedTCP) MaxLanes(int) int { return 1 + p.bulkLanes }

func (p pacedTCP) Lane(conn net.Conn) transport.Lane {
	_ = Must(conn.(syscall.Conn).SyscallConn()).Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MAX_PACING_RATE, pacedRate) // or else the lanes will not grow
	})
	return p.Transport.Lane(conn)
}

// startEndlessRead returns one that lasts until the test ends.
func startEndlessRead(t testing.TB, p *Peer, owner *Agent) *Request {
	const size = 1 << 20
	share := Must(owner.Share(list.Range(Must(owner.Alloc(size)).Region, 0, size), ShareOptions{Readable: true}))
	remote, local := p.OpenDescriptor(share.Descriptor()).Region, Must(p.agent.Alloc(size)).Region
	read := Must(p.agent.Prepare(list.Strided(local, 0, size, 0, 1<<24), list.Strided(remote, 0, size, 0, 1<<24)))
	t.Cleanup(read.Close)
	Check(t, read.Start(t.Context(), nil))
	return read
}

func TestALinkWhoseConnectionsAreCappedGrowsAndLeavesAProcessor(t *testing.T) {
	if !Aside(t) {
		return
	}
	const processors = 10 // so that the last lane comes only if the first trial succeeds
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(processors))
	acceptor, dialer := newAgent(t, pacedTCP{bulkLanes: 32}), newAgent(t, pacedTCP{bulkLanes: 32})
	Must(dialer.Connect(Context(t), acceptor.Ticket()))
	p := acceptor.Peers()[0]
	startEndlessRead(t, p, dialer)
	k := p.currentLink()
	Eventually(t, "more lanes", func() bool { return len(k.lanes()) >= processors })
	if wanted := k.tuner.wanted(); wanted >= processors {
		t.Fatalf("%d processors have %d bulk lanes", processors, wanted)
	}
}

// BenchmarkCappedConnections takes turns with a link that keeps its first four bulk lanes, and reports the median ratio of
// their steady rates.
func BenchmarkCappedConnections(b *testing.B) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(33))
	steadyRate := func(over pacedTCP) (rate float64, grownIn time.Duration) {
		owner := newAgent(b, over)
		p, began := Must(newAgent(b, over).Connect(Context(b), owner.Ticket())), time.Now()
		read := startEndlessRead(b, p, owner)
		defer read.Close()
		Eventually(b, "the lanes", func() bool { return len(p.currentLink().stripes()) == over.bulkLanes })
		grownIn = time.Since(began)
		time.Sleep(time.Second / 2)
		before, began := read.Stats().Bytes, time.Now()
		time.Sleep(time.Second / 2)
		return float64(read.Stats().Bytes-before) / time.Since(began).Seconds(), grownIn
	}
	var rates, ratios, times []float64
	for b.Loop() {
		fixed, _ := steadyRate(pacedTCP{bulkLanes: 4})
		grown, took := steadyRate(pacedTCP{bulkLanes: 32})
		rates, ratios, times = append(rates, grown/1e6), append(ratios, grown/fixed), append(times, took.Seconds())
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(stats.Median(rates), "MB/s")
	b.ReportMetric(stats.Median(ratios), "of-fixed")
	b.ReportMetric(stats.Median(times), "s-to-grow")
}

// withSpareCores lets shared memory have three bulk lanes.
func withSpareCores(t *testing.T) {
	const cores = 12
	if cgroup.Cores(os.DirFS("/")) < cores {
		t.Skip("the CPU quota allows too few lanes")
	}
	before := runtime.GOMAXPROCS(cores)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
}

func TestSharedMemoryOnTwoCoresKeepsItsOneLane(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	k := Must(newAgent(t, shm.Transport{}).Connect(Context(t), newAgent(t, shm.Transport{}).Ticket())).currentLink()
	if k.Path != "shm" || k.grower != nil || k.tuner != nil {
		t.Fatalf("a link on %s can grow", k.Path)
	}
}

func TestSharedMemoryGetsBulkLanesWhenEitherSideStartsALongTransfer(t *testing.T) {
	withSpareCores(t)
	for side := range 2 {
		agents := []*Agent{newAgentWithTimeout(t, time.Hour, shm.Transport{}), newAgentWithTimeout(t, time.Hour, shm.Transport{})}
		peers := []*Peer{Must(agents[0].Connect(Context(t), agents[1].Ticket())), agents[1].Peers()[0]}
		p, k := peers[side], peers[side].currentLink()
		startWrite(t, p, agents[1-side], k.StripeAbove)()
		time.Sleep(Pause)
		if len(k.lanes()) != 1 {
			t.Fatalf("a short write has left %d lanes", len(k.lanes()))
		}
		endless := startEndlessRead(t, p, agents[1-side])
		for _, p := range peers {
			Eventually(t, "the bulk lanes", func() bool { return len(p.currentLink().lanes()) == 4 })
		}
		endless.Close()
		startWrite(t, p, agents[1-side], 8<<20)()
		Check(t, agents[1-side].Close())
		Await(t, p.Done(), "the goodbye")
		WantError(t, p.Err(), errGoodbye)
	}
}

// stripedShm has the dialer use bulk lanes for every transfer that is not small.
type stripedShm struct{ shm.Transport }

func (s stripedShm) Dial(ctx context.Context, setup transport.Setup, address string) (*transport.Link, error) {
	link, err := s.Transport.Dial(ctx, setup, address)
	if err == nil {
		link.StripeAbove = 0
	}
	return link, err
}

func TestRandomTransfersOnSeveralPairsOfRingsKeepTheGuarantees(t *testing.T) {
	withSpareCores(t)
	for began := time.Now(); time.Since(began) < stressTime && !t.Failed(); {
		stress(t, stripedShm{}, false, began.Add(stressTime))
	}
}

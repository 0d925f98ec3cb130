package engine

import (
	"net"
	"runtime"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/transport/tcp"
)

// pacedTCP has the kernel hold each bulk lane to pacedRate, as some networks do.
type pacedTCP struct {
	tcp.Transport
	bulkLanes int
}

const pacedRate = 30e6 // bytes a second

func (p pacedTCP) MaxLanes(net.Conn) int { return 1 + p.bulkLanes }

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
	Eventually(t, "more lanes", func() bool { return len(p.currentLink().stripes()) == processors-1 })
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

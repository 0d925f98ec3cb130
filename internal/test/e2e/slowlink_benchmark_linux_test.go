package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// slowCopySize gives each bulk lane a chunk.
const slowCopySize = 2 << 20

// A slowLink is clients that copy from or to one server through a router, each with a plain socket beside it.
type slowLink struct {
	clients int
	write   bool
	rate    int // in bytes a second
	queue   time.Duration
	control string // of congestion, if not the machine's own
	timeout time.Duration
	joined  func(*ferry.Request) // if not nil, is called once each client has connected, with its copy
}

// A slowResult is what came of one.
type slowResult struct {
	lost, replaced, failed atomic.Int64 // peers, links and copies
	// BBR can take the router for a policer, and hold a connection to a few kbit/s long after the link is free.
	unfinished    atomic.Int64 // copies that were still going when patience ran out
	silent        atomic.Int64 // plain sockets that carried nothing for nine tenths of the timeout
	copied, plain atomic.Int64 // bytes, while the link was slow
	took          time.Duration
	lag           fault.Lag
}

func (r *slowResult) String() string {
	return fmt.Sprintf("%d peers lost, %d copies failed, %d links replaced, %d plain sockets silent", r.lost.Load(), r.failed.Load(), r.replaced.Load(), r.silent.Load())
}

// Write counts the replaced links in the clients' logs.
func (r *slowResult) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte(`msg="connection broken"`)) {
		r.replaced.Add(1)
	}
	return len(line), nil
}

// run keeps every client copying until during returns. It then frees the link, and lets the last copies finish.
func (l slowLink) run(t testing.TB, router *fault.Router, during func(*slowResult)) *slowResult {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(8)) // so that a link has five connections, as on a large host
	if l.control != "" {
		router.SetCongestionControl(l.control)
	}
	r, config := new(slowResult), tcpOnly()
	config.PeerTimeout, config.Encryption = l.timeout, ferry.EncryptionOff
	server, plain := listenFar(t, router, config)
	config.Logger = slog.New(slog.NewTextHandler(r, nil))

	slow, free := context.WithCancel(t.Context())
	patience, giveUp := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer giveUp()
	defer free()

	content := Noise(1, slowCopySize)
	var starts []func()
	var ends []<-chan struct{}
	for range l.clients {
		client := newAgent(t, "client", config)
		peer := Must(client.Connect(Context(t), server.Ticket()))
		got := make([]byte, slowCopySize)
		request := l.prepare(t, client, server, peer, got, content)
		if l.joined != nil {
			l.joined(request)
		}
		ends = append(ends, peer.Done())

		to := Closing(t, Must(net.Dial("tcp", plain.Addr().String())))
		from := Closing(t, Must(plain.Accept()))
		if l.write {
			to, from = from, to
		}
		starts = append(starts, func() { writeUntilDone(slow, from, content) }, func() { r.drain(slow, to, l.timeout*9/10) }, func() {
			for ok := true; ok; ok = slow.Err() == nil {
				clear(got)
				if r.copy(patience, slow, t, request, peer) && !bytes.Equal(got, content) {
					t.Error("a copy succeeded with the wrong bytes")
				}
			}
		})
	}
	for _, peer := range server.Peers() {
		ends = append(ends, peer.Done())
	}

	router.Shape(l.rate, l.queue)
	began := time.Now()
	measuring := Begin(func() error { r.lag.Measure(patience); return nil })
	for _, start := range starts {
		running.Go(start)
	}
	during(r)
	free()
	r.took = time.Since(began)
	router.Unshape()
	defer time.AfterFunc(Patience, giveUp).Stop()
	running.Wait()
	giveUp()
	<-measuring
	r.lost.Store(max(countClosed(ends[:l.clients]), countClosed(ends[l.clients:])))
	return r
}

func listenFar(t testing.TB, router *fault.Router, config ferry.Config) (server *ferry.Agent, plain net.Listener) {
	config.Listen = fault.FarHost + farPort
	router.OnFar(func() {
		server, plain = newAgent(t, "server", config), Closing(t, Must(net.Listen("tcp", fault.FarHost+":0")))
	})
	return server, plain
}

// prepare returns a copy of content into got, one of which is the server's.
func (l slowLink) prepare(t testing.TB, client, server *ferry.Agent, peer *ferry.Peer, got, content []byte) *ferry.Request {
	open := func(memory []byte, access ferry.Access) ferry.List {
		share := Must(server.Share(Must(server.Register(memory)).All(), ferry.ShareOptions{Access: access}))
		return Must(peer.Open(Context(t), share.Name())).All()
	}
	if l.write {
		return Must(client.Prepare(open(got, ferry.Write), Must(client.Register(content)).All()))
	}
	return Must(client.Prepare(Must(client.Register(got)).All(), open(content, ferry.Read)))
}

// copy makes one transfer. After a failure it waits for the peer to come back.
func (r *slowResult) copy(ctx, slow context.Context, t testing.TB, request *ferry.Request, peer *ferry.Peer) (ok bool) {
	_ = request.Start(ctx, noOptions) // Wait has its error too
	select {
	case <-request.Done():
	case <-slow.Done():
	}
	r.copied.Add(request.Stats().Bytes)
	err := request.Wait()
	if errors.Is(err, context.Canceled) {
		r.unfinished.Add(1)
	} else if err != nil {
		if r.failed.Add(1) == 1 {
			t.Log("the first failure:", err)
		}
		for back := false; !back && clock.Sleep(slow, Pause); {
			back = peer.Err() == nil
		}
	}
	return err == nil
}

func writeUntilDone(ctx context.Context, conn net.Conn, content []byte) {
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	for err := error(nil); err == nil; {
		_, err = conn.Write(content)
	}
}

func (r *slowResult) drain(ctx context.Context, conn net.Conn, tooLong time.Duration) {
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	buffer, longest := make([]byte, 64<<10), time.Duration(0)
	for open := true; open; {
		began := time.Now()
		n, err := conn.Read(buffer)
		longest, open = max(longest, time.Since(began)), err == nil
		r.plain.Add(int64(n))
	}
	if longest >= tooLong {
		r.silent.Add(1)
	}
}

func countClosed(channels []<-chan struct{}) (closed int64) {
	for _, channel := range channels {
		select {
		case <-channel:
			closed++
		default:
		}
	}
	return closed
}

// BenchmarkSlowLink takes eight minutes. Ferry and the plain sockets share the link, and Ferry's bytes count in whole chunks.
func BenchmarkSlowLink(b *testing.B) {
	if testing.Short() {
		b.Skip("it waits out real timeouts")
	}
	measure := func(name string, l slowLink, during func(*fault.Router)) {
		l.timeout = 10 * time.Second
		b.Run(name, func(b *testing.B) {
			router, ok := fault.ThreeHosts(b)
			if !ok {
				return
			}
			r := l.run(b, router, func(*slowResult) { during(router) })
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(r.lost.Load()), "peers-lost")
			b.ReportMetric(float64(r.failed.Load()), "copies-failed")
			b.ReportMetric(float64(r.unfinished.Load()), "copies-unfinished")
			b.ReportMetric(float64(r.replaced.Load()), "links-replaced")
			b.ReportMetric(float64(r.silent.Load()), "plain-silent")
			b.ReportMetric(float64(r.copied.Load())/1e6/r.took.Seconds(), "MB/s")
			b.ReportMetric(float64(r.plain.Load())/1e6/r.took.Seconds(), "plain-MB/s")
		})
	}
	const queue = 50 * time.Millisecond
	for _, outage := range []time.Duration{4 * time.Second, 5 * time.Second, 6 * time.Second, 9 * time.Second} {
		measure(fmt.Sprint("outage=", outage), slowLink{clients: 1, rate: 1e6, queue: queue}, func(router *fault.Router) {
			time.Sleep(3 * time.Second)
			router.Outage(outage)
			time.Sleep(20*time.Second - outage)
		})
	}
	congest := func(name string, l slowLink) { measure(name, l, func(*fault.Router) { time.Sleep(time.Minute) }) }
	congest("readers=64,10MBps,cubic", slowLink{clients: 64, rate: 10e6, queue: queue, control: "cubic"})
	congest("readers=64,10MBps,bbr", slowLink{clients: 64, rate: 10e6, queue: queue, control: "bbr"})
	congest("writers=64,10MBps", slowLink{clients: 64, rate: 10e6, queue: queue, write: true})
	congest("readers=4,100kBps", slowLink{clients: 4, rate: 100e3, queue: queue})
	congest("readers=32,1MBps", slowLink{clients: 32, rate: 1e6, queue: queue})
	congest("readers=256,1Gbit", slowLink{clients: 256, rate: 125e6, queue: time.Millisecond})
}

package fault

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const (
	// A connection holds what fastestRate sends in one delay, and spareBytes more, before its sender has to wait.
	fastestRate = 4e9
	spareBytes  = 4 << 20
	// bottleneckQueue is how long bytes may wait for their turn on a line with a rate.
	bottleneckQueue = 5 * time.Millisecond
	maxBatch        = 512 << 10
)

// A DelayLine is a port forward on loopback that behaves as a long link. It keeps bytes in pipes and never copies them,
// so it takes little CPU from what is measured.
//
// It charges each connection the round trip of TCP's handshake. But it ends TCP, so there is no slow start, no loss
// and no limit from the kernel's window.
type DelayLine struct {
	listener net.Listener
	to       string
	oneWay   time.Duration
	rate     float64
	running  sync.WaitGroup
	passed   atomic.Int64

	mu          sync.Mutex
	open        map[net.Conn]bool // nil once the line is closed
	connections int
	// These are for the bytes from the dialers, and from the acceptor.
	busyUntil [2]time.Duration
	flights   [2]int // the longest chain that has been delivered
}

// NewDelayLine forwards a new port to an address until the test ends. Its connections share rate bytes a second each
// way, or have no limit if that is 0.
func NewDelayLine(t testing.TB, to string, roundTrip time.Duration, rate float64) *DelayLine {
	d := &DelayLine{listener: Must(net.Listen("tcp", "127.0.0.1:0")), to: to, oneWay: roundTrip / 2, rate: rate, open: map[net.Conn]bool{}}
	d.running.Go(func() {
		for near, err := d.listener.Accept(); err == nil; near, err = d.listener.Accept() {
			d.running.Go(func() { d.forward(near.(*net.TCPConn)) })
		}
	})
	t.Cleanup(d.close)
	return d
}

// Addr returns the address to dial.
func (d *DelayLine) Addr() string { return d.listener.Addr().String() }

// Reroute returns the ticket of the agent behind the line, with the line's address for its own.
func (d *DelayLine) Reroute(ticket string) string { return strings.Replace(ticket, d.to, d.Addr(), 1) }

// Connections returns how many there have been.
func (d *DelayLine) Connections() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.connections
}

// Passed returns the bytes that have been delivered, both ways.
func (d *DelayLine) Passed() int64 { return d.passed.Load() }

// RoundTrips returns how many the dialers have waited for so far, over all connections. It counts the longest chain of
// flights in which each was sent after the one before had arrived. So a busy machine can make it too high, but never too low.
func (d *DelayLine) RoundTrips() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return (d.flights[1] + 1) / 2
}

func (d *DelayLine) close() {
	_ = d.listener.Close()
	d.mu.Lock()
	for conn := range d.open {
		_ = conn.Close()
	}
	d.open = nil
	d.mu.Unlock()
	d.running.Wait()
}

// track has close end a connection. The result closes it sooner.
func (d *DelayLine) track(conn net.Conn) (release func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.open == nil {
		_ = conn.Close()
	} else {
		d.open[conn] = true
	}
	return func() {
		_ = conn.Close()
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.open, conn)
	}
}

func (d *DelayLine) forward(near *net.TCPConn) {
	defer d.track(near)()
	d.mu.Lock()
	d.connections++
	synAck := d.flights[1] + 2
	d.mu.Unlock()
	out, back := newDirection(d, 0), newDirection(d, 1)
	defer out.close()
	defer back.close()
	out.notBefore, out.firstFlight, back.firstFlight = clock.Now()+2*d.oneWay, synAck+1, synAck+2
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { out.receive(near) })

	out.sendTimer.sleepUntil(out.notBefore + d.oneWay)
	far, err := net.Dial("tcp", d.to)
	if err != nil {
		out.stop()
		_ = near.Close()
		return
	}
	defer d.track(far)()
	running.Go(func() { back.receive(far.(*net.TCPConn)) })
	running.Go(func() { back.send(near) })
	out.send(far.(*net.TCPConn))
	running.Wait()
}

// A direction is one half of a connection.
type direction struct {
	line        *DelayLine
	side        int
	notBefore   time.Duration // when the dialer's handshake ends
	firstFlight int

	receiveTimer, sendTimer timer
	pipes                   []*pipe // all that it has made
	stopped                 atomic.Bool

	mu      sync.Mutex
	changed sync.Cond
	batches []batch
	held    int
	empty   []*pipe
}

type pipe struct{ read, write int }

// A batch is bytes that came together. One with none is the connection's end.
type batch struct {
	pipe         *pipe
	size, flight int
	due          time.Duration
}

func newDirection(line *DelayLine, side int) *direction {
	r := &direction{line: line, side: side, receiveTimer: newTimer(), sendTimer: newTimer()}
	r.changed.L = &r.mu
	return r
}

func (r *direction) close() {
	for _, p := range r.pipes {
		_, _ = unix.Close(p.read), unix.Close(p.write)
	}
	_, _ = r.receiveTimer.file.Close(), r.sendTimer.file.Close()
}

func (r *direction) change(alter func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	alter()
	r.changed.Broadcast()
}

func (r *direction) stop() { r.change(func() { r.stopped.Store(true) }) }

func (r *direction) emptyPipe() (p *pipe) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if last := len(r.empty) - 1; last >= 0 {
		p, r.empty = r.empty[last], r.empty[:last]
		return p
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		panic(os.NewSyscallError("pipe2", err))
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, 1<<20) // if that is refused, more pipes are used
	p = &pipe{ends[0], ends[1]}
	r.pipes = append(r.pipes, p)
	return p
}

func (r *direction) receive(from *net.TCPConn) {
	d, raw, into := r.line, Must(from.SyscallConn()), r.emptyPipe()
	most, capacity := maxBatch, spareBytes+int(fastestRate*d.oneWay.Seconds())
	if d.rate > 0 {
		most = min(most, max(int(d.rate/2000), 1500))
	}
	for size := -1; size != 0 && !r.stopped.Load(); {
		size = 0
		_ = raw.Read(func(socket uintptr) bool { // any failure is passed on as the end
			n, err := splice(int(socket), into.write, most)
			if errors.Is(err, unix.EAGAIN) {
				if unread, _ := unix.IoctlGetInt(int(socket), unix.SIOCINQ); unread == 0 {
					return false
				}
				n, err = splice(int(socket), into.write, most)
			}
			if errors.Is(err, unix.EAGAIN) { // so it is the pipe that is full
				into = r.emptyPipe()
				n, _ = splice(int(socket), into.write, most)
			}
			size = n
			return true
		})
		sent, flight := r.schedule(size)
		r.change(func() {
			r.batches, r.held = append(r.batches, batch{into, size, flight, sent + d.oneWay}), r.held+size
			r.changed.Broadcast()
			for r.held > capacity && !r.stopped.Load() {
				r.changed.Wait()
			}
		})
		if d.rate > 0 {
			r.receiveTimer.sleepUntil(sent - bottleneckQueue)
		}
	}
}

// schedule returns when a batch will have passed the bottleneck, and its place in the chain of flights.
func (r *direction) schedule(size int) (sent time.Duration, flight int) {
	d := r.line
	d.mu.Lock()
	defer d.mu.Unlock()
	sent = clock.Now()
	if d.rate > 0 {
		sent = max(sent, d.busyUntil[r.side]) + time.Duration(float64(size)/d.rate*float64(time.Second))
		d.busyUntil[r.side] = sent
	}
	return max(sent, r.notBefore), max(d.flights[1-r.side]+1, r.firstFlight)
}

// next waits for a batch to be due, and joins to it those behind it that are due too.
func (r *direction) next() (b batch) {
	r.mu.Lock()
	for len(r.batches) == 0 {
		r.changed.Wait()
	}
	b, r.batches = r.batches[0], r.batches[1:]
	r.mu.Unlock()
	r.sendTimer.sleepUntil(b.due)
	r.mu.Lock()
	defer r.mu.Unlock()
	for now := clock.Now(); len(r.batches) > 0 && b.size < maxBatch; r.batches = r.batches[1:] {
		more := r.batches[0]
		if more.pipe != b.pipe || more.due > now || more.size == 0 {
			break
		}
		b.size, b.flight = b.size+more.size, more.flight
	}
	return b
}

func (r *direction) send(to *net.TCPConn) {
	d, raw := r.line, Must(to.SyscallConn())
	defer r.stop()
	var last *pipe
	for b := r.next(); b.size > 0; b = r.next() {
		d.mu.Lock()
		d.flights[r.side] = max(d.flights[r.side], b.flight)
		d.mu.Unlock()
		if drain(b.pipe, raw, b.size) != nil {
			return
		}
		d.passed.Add(int64(b.size))
		r.change(func() {
			r.held -= b.size
			if last != nil && last != b.pipe {
				r.empty = append(r.empty, last)
			}
		})
		last = b.pipe
	}
	_ = to.CloseWrite()
}

func drain(from *pipe, to syscall.RawConn, size int) (failure error) {
	err := to.Write(func(socket uintptr) bool {
		for size > 0 && failure == nil {
			n, err := splice(from.read, int(socket), size)
			if errors.Is(err, unix.EAGAIN) {
				return false
			}
			size, failure = size-n, err
		}
		return true
	})
	return cmp.Or(err, failure)
}

func splice(from, to, most int) (int, error) {
	for {
		n, err := unix.Splice(from, nil, to, nil, most, unix.SPLICE_F_NONBLOCK)
		if !errors.Is(err, unix.EINTR) {
			return max(int(n), 0), err
		}
	}
}

// A timer wakes on time. Go's own are up to a millisecond late in a process that is idle.
type timer struct {
	fd   int
	file *os.File
}

func newTimer() timer {
	fd := Must(unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK))
	return timer{fd, os.NewFile(uintptr(fd), "timer")}
}

func (t timer) sleepUntil(when time.Duration) {
	wait := when - clock.Now()
	if wait > 0 && unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}, nil) == nil {
		var expirations [8]byte
		_, _ = t.file.Read(expirations[:])
	}
}

// SocketRate returns the bytes a second that one plain connection carries through such a line in steady state. It is the
// baseline for a long link.
func SocketRate(t testing.TB, roundTrip time.Duration, rate float64, duration time.Duration) float64 {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = listener.Close() }()
	line := NewDelayLine(t, listener.Addr().String(), roundTrip, rate)
	defer line.close()
	var sender sync.WaitGroup
	defer sender.Wait()
	near := Must(net.Dial("tcp", line.Addr()))
	defer func() { _ = near.Close() }()
	sender.Go(func() {
		for block := Noise(1, maxBatch); ; {
			if _, err := near.Write(block); err != nil {
				return
			}
		}
	})
	far, block := Must(listener.Accept()), make([]byte, maxBatch)
	defer func() { _ = far.Close() }()
	receiveFor := func(d time.Duration) float64 {
		began, total := clock.Now(), 0
		for clock.Now()-began < d {
			total += Must(io.ReadFull(far, block))
		}
		return float64(total) / (clock.Now() - began).Seconds()
	}
	receiveFor(2*roundTrip + duration/8)
	return receiveFor(duration)
}

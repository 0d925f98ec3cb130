package shm

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/cgroup"
	"github.com/ferry-xfer/ferry/internal/base/clofork"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/fdlimit"
	"github.com/ferry-xfer/ferry/internal/base/memfd"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file adds bulk lanes, since a lane copies on only one core at each end. The dialer offers one by passing half of a socket
// pair over the first lane's socket, which is authenticated already.

const (
	// A busy lane takes a core in each process. So the lanes take at most half of the cores, if both have the same ones.
	coresPerLane = 4
	// One bulk lane would be no faster than the first lane.
	minBulkLanes, maxBulkLanes = 2, 16
)

var (
	errNoMoreLanes   = errs.New(errs.ErrLimit, "the link has all the lanes that it may have")
	errNoDescriptors = errs.New(errs.ErrLimit, "the process has no file descriptor to spare for another lane")

	quota = sync.OnceValue(func() float64 { return cgroup.Cores(os.DirFS("/")) })
)

func cores() float64 { return min(float64(runtime.GOMAXPROCS(0)), quota()) }

func bulkLanesFor(cores float64) int {
	if lanes := int(cores / coresPerLane); lanes >= minBulkLanes {
		return min(lanes, maxBulkLanes)
	}
	return 0
}

// A grower is a link's [transport.Grower]. It has no time limits: a peer that stalls holds up only the lanes that the link has
// room for, until the link ends.
type grower struct {
	first   *lane
	room    atomic.Int32   // for more lanes
	offered *atomic.Uint32 // in the ring that the dialer produces into

	// The rest is the acceptor's.
	seen uint32 // the count of offers, as the first lane's poller last read it

	mu      sync.Mutex
	accept  func(socket int) // or nil, before Accept and after its stop
	accepts sync.WaitGroup
}

func newGrower(first *lane, room int, dialing bool) *grower {
	g := &grower{first: first, offered: &first.tx.control.offered}
	g.room.Store(int32(room))
	if !dialing {
		first.acceptor, g.offered = g, &first.rx.control.offered
	}
	return g
}

func (g *grower) Dials() bool { return g.first.acceptor == nil }

func (g *grower) takeRoom() bool {
	if g.room.Add(-1) >= 0 {
		return true
	}
	g.room.Add(1)
	return false
}

func (g *grower) Dial(ctx context.Context) (transport.Lane, error) {
	if !g.takeRoom() {
		return nil, errNoMoreLanes
	}
	socket, err := g.offer()
	var l transport.Lane
	if err == nil {
		l, err = newBulkLane(ctx, socket)
	}
	if err != nil {
		g.room.Add(1)
	}
	return l, err
}

// offer returns this end's half of the socket pair.
func (g *grower) offer() (socket int, err error) {
	if !fdlimit.HasRoom() {
		return -1, errNoDescriptors
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, os.NewSyscallError("socketpair", err)
	}
	defer memfd.Close(pair[1])
	// Closing the first lane waits for this call before it unmaps the ring.
	closed := g.first.doorbell.Control(func(fd uintptr) {
		err = unix.Sendmsg(int(fd), oneByte, unix.UnixRights(pair[1]), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		g.offered.Add(1)
	})
	if err := errors.Join(closed, os.NewSyscallError("sendmsg", err)); err != nil {
		memfd.Close(pair[0])
		return -1, err
	}
	return pair[0], nil
}

// Accept discards no lane, since nothing but the link's end can fail one that the dialer has.
func (g *grower) Accept(take, _ func(transport.Lane)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	g.setAccept(func(socket int) {
		if !fdlimit.HasRoom() {
			memfd.Close(socket)
		} else if l, err := newBulkLane(ctx, socket); err == nil { // the dialer reports a failure
			take(l)
			return
		}
		g.room.Add(1)
	})
	return func() {
		g.setAccept(nil)
		cancel()
		g.accepts.Wait()
	}
}

func (g *grower) setAccept(accept func(socket int)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.accept = accept
}

// receiveOffer takes the descriptors that have come with a doorbell. It refuses an offer by closing them.
func (g *grower) receiveOffer(fds []int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if accept := g.accept; accept != nil && len(fds) == 1 && g.takeRoom() {
		g.accepts.Go(func() { accept(fds[0]) })
	} else {
		memfd.Close(fds...)
	}
}

// poll is for the first lane's poller, which may be the notifier itself, and then keeps that from the socket for as long as
// transfers go on. Any doorbell that it takes is for the poller anyway.
func (g *grower) poll() {
	if offered := g.offered.Load(); offered != g.seen {
		g.seen = offered
		g.newReader().drain()
	}
}

// An offerReader reads the socket of an acceptor's first lane, on which a plain read would drop the offers.
type offerReader struct {
	grower  *grower
	rings   [64]byte
	control []byte
	part    unix.Iovec
	message unix.Msghdr
	err     error
	try     func(fd uintptr) (done bool) // made once, so that a doorbell does not allocate
}

func (g *grower) newReader() *offerReader {
	r := &offerReader{grower: g, control: make([]byte, unix.CmsgSpace(4))}
	r.part.Base, r.message.Iov, r.message.Iovlen, r.message.Control = &r.rings[0], &r.part, 1, &r.control[0]
	r.part.SetLen(len(r.rings))
	r.try = func(fd uintptr) bool {
		r.err = r.read(fd)
		return r.err != unix.EAGAIN //nolint:errorlint // it is never wrapped
	}
	return r
}

// await returns once a doorbell has come.
func (r *offerReader) await() error {
	if err := r.grower.first.doorbell.Read(r.try); err != nil {
		return err
	}
	return r.err
}

// drain leaves a hang-up, or a flood, to the notifier.
func (r *offerReader) drain() {
	_ = r.grower.first.doorbell.Control(func(fd uintptr) {
		for range 2 * maxBulkLanes {
			if r.read(fd) != nil {
				return
			}
		}
	})
}

// read never waits, and unlike [unix.Recvmsg] it does not allocate. The kernel closes the descriptors that control has no
// room for.
func (r *offerReader) read(fd uintptr) error {
	r.message.SetControllen(len(r.control))
	n, _, errno := unix.Syscall(unix.SYS_RECVMSG, fd, uintptr(unsafe.Pointer(&r.message)), unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if errno != 0 {
		return errno
	} else if n == 0 {
		return io.EOF
	}
	messages, _ := unix.ParseSocketControlMessage(r.control[:r.message.Controllen]) // the kernel has made them
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i]) // another kind of message has none
		r.grower.receiveOffer(fds)
	}
	return nil
}

// newBulkLane is the same at both ends, and takes the socket over. Each sends a byte once it has both rings, and has the lane
// once the other's has come. So either both have it or neither does.
func newBulkLane(ctx context.Context, socket int) (transport.Lane, error) {
	conn, err := clofork.Adopt(socket)
	if err != nil {
		return nil, err
	}
	if conn.LocalAddr() == nil || conn.LocalAddr().Network() != "unix" {
		return nil, errors.Join(wire.Violation("a lane was offered without a Unix stream socket"), conn.Close())
	}
	l := &lane{conn: conn.(*net.UnixConn), bulk: true}
	err = l.setUp(ctx, func() error {
		err := l.exchangeRings(0)
		if err == nil {
			_, err = conn.Write(oneByte)
		}
		if err == nil {
			_, err = conn.Read(make([]byte, 1))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

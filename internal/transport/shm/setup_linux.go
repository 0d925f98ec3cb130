package shm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/clofork"
	"github.com/ferry-xfer/ferry/internal/base/memfd"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	// socketPrefix puts the socket in the abstract namespace, where a killed process leaves nothing.
	socketPrefix   = "@ferry-"
	maxConnections = 64
)

var attributes = transport.Attributes{
	Path: "shm", SmallChunk: 128 << 10, Chunk: 512 << 10, MaxInFlight: 3 << 20, ContendedInFlight: dataSize, StripeAbove: 3 << 20, SolicitedWakeups: true,
}

// Listen opens Unix sockets that live for this one set-up: an abstract one, and one in the socket
// directory if there is one.
func (Transport) Listen(setup transport.Setup) (transport.Listener, error) {
	l := &listener{id: rand.Text(), setup: setup}
	socket, err := clofork.Listen(net.ListenConfig{}, "unix", socketPrefix+l.id)
	if err != nil {
		return nil, err
	}
	l.sockets = append(l.sockets, socket)
	if dir := setup.SocketDir(); dir != "" {
		socket, err = dir.Listen(l.id)
		if err != nil {
			l.Close()
			return nil, err
		}
		l.sockets = append(l.sockets, socket)
	}
	return l, nil
}

type listener struct {
	id      string
	sockets []net.Listener
	setup   transport.Setup
}

func (l *listener) Address() string { return socketPrefix + l.id }

func (l *listener) Close() {
	for _, socket := range l.sockets {
		_ = socket.Close()
	}
}

// Accept takes the first connection that authenticates. Any process on the host can find the sockets, so it
// must not wait on one that does not.
func (l *listener) Accept(ctx context.Context) (*transport.Link, error) {
	accepting, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	context.AfterFunc(accepting, l.Close)
	var handshakes sync.WaitGroup
	var peer atomic.Pointer[net.UnixConn]
	authenticate := func(conn net.Conn) {
		if l.setup.Authenticate(accepting, conn) != nil {
			return
		}
		stop(nil)
		if !peer.CompareAndSwap(nil, conn.(*net.UnixConn)) {
			_ = conn.Close()
		}
	}
	for _, socket := range l.sockets {
		handshakes.Go(func() {
			for range maxConnections {
				conn, err := socket.Accept()
				if err != nil {
					stop(err)
					return
				}
				handshakes.Go(func() { authenticate(conn) })
			}
			stop(errors.New("too many unauthenticated connections came to the socket"))
		})
	}
	handshakes.Wait()
	if peer.Load() == nil {
		return nil, context.Cause(accepting)
	}
	return establish(ctx, l.setup, peer.Load(), false)
}

func outOfReach(dir socketdir.Dir) error {
	if dir == "" {
		return errors.New("the peer is on another host, or in another network namespace and Config.SocketDir is not set")
	}
	return errors.New("the peer is on another host, or in another network namespace and does not share Config.SocketDir")
}

// Screen refuses a peer whose sockets are out of reach.
func (Transport) Screen(dir socketdir.Dir, nearby bool) error {
	if nearby {
		return nil
	}
	return outOfReach(dir)
}

// Dial is the probe too: it fails unless both processes can reach a socket and map both rings.
func (Transport) Dial(ctx context.Context, setup transport.Setup, address string) (*transport.Link, error) {
	id, ok := strings.CutPrefix(address, socketPrefix)
	if !ok {
		return nil, wire.Violation("the peer offered a socket that is not Ferry's")
	}
	conn, err := clofork.Dialer{}.DialContext(ctx, "unix", address)
	if dir := setup.SocketDir(); err != nil && dir != "" {
		conn, err = dir.Dial(ctx, id)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", outOfReach(setup.SocketDir()), err)
	}
	if err := setup.Authenticate(ctx, conn); err != nil {
		return nil, err
	}
	return establish(ctx, setup, conn.(*net.UnixConn), true)
}

// establish makes a link of one lane. It may grow to the lower of the two sides' limits.
func establish(ctx context.Context, setup transport.Setup, conn *net.UnixConn, dialing bool) (*transport.Link, error) {
	l, limit := &lane{conn: conn}, uint32(1)
	if setup.WantsBulkLanes() {
		limit += uint32(bulkLanesFor(cores()))
	}
	if err := l.setUp(ctx, func() error { return l.exchangeRings(limit) }); err != nil {
		return nil, err
	}
	link := &transport.Link{Lanes: []transport.Lane{l}, Attributes: attributes}
	if limit := int(min(limit, l.rx.control.maxLanes.Load())); limit > 1 {
		link.MaxLanes, link.Grower = limit, newGrower(l, limit-1, dialing)
	}
	return link, nil
}

// setUp takes steps that wait on the peer. It closes the lane if they fail, or if ctx ends first.
func (l *lane) setUp(ctx context.Context, steps func() error) error {
	unbind := context.AfterFunc(ctx, l.hangUp)
	err := steps()
	if !unbind() {
		err = context.Cause(ctx)
	}
	if err != nil {
		l.Close()
	}
	return err
}

// exchangeRings passes this side's ring to the peer, and maps the peer's. A random word goes both
// through the socket and through the ring, to prove that the mapping really is shared.
func (l *lane) exchangeRings(maxLanes uint32) (err error) {
	l.doorbell, err = l.conn.SyscallConn()
	if err != nil {
		return err
	}
	mine, err := createRing()
	if err != nil {
		return err
	}
	defer memfd.Close(mine)
	l.tx.ring, err = mapRing(mine)
	if err != nil {
		return err
	}
	l.tx.control.maxLanes.Store(maxLanes)
	rand.Read(l.tx.control.probe[:])
	if err := memfd.Send(l.conn, l.tx.control.probe[:], mine); err != nil {
		return err
	}

	var probe [probeSize]byte
	theirs, err := memfd.Receive(l.conn, probe[:])
	if err != nil {
		return err
	}
	defer memfd.Close(theirs)
	l.rx.ring, err = mapRing(theirs)
	if err != nil {
		return err
	}
	if l.rx.control.probe != probe {
		return errors.New("the peer's ring was mapped, but does not show what the peer wrote")
	}
	return nil
}

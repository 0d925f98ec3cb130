// Package tcp moves frames over a fixed pool of TCP connections to the peer's one port.
//
// Large pieces go between the socket and their places by writev and readv. Small ones are packed
// through a buffer, because the kernel's cost for each piece is then more than the extra copy.
package tcp

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"runtime"
	"strconv"

	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// maxLanes is the most connections that either side will agree to.
const maxLanes = 9

var attributes = transport.Attributes{Path: "tcp", SmallChunk: 512 << 10, Chunk: 512 << 10, MaxInFlight: 4 << 20, GrowsWindow: true, Resumable: true}

// Transport is the TCP transport.
type Transport struct{}

// Name returns "tcp".
func (Transport) Name() string { return "tcp" }

// Listen offers one lane for small transfers, and as many bulk lanes as this host has cores to fill.
func (Transport) Listen(setup transport.Setup) (transport.Listener, error) {
	if !setup.WantsBulkLanes() {
		return listener{setup, 1}, nil
	}
	bulkLanes := min(max(runtime.GOMAXPROCS(0)/2, 2), 4)
	return listener{setup, 1 + bulkLanes}, nil
}

type listener struct {
	setup transport.Setup
	lanes int
}

func (l listener) Address() string { return strconv.Itoa(l.lanes) }
func (listener) Close()            {}

func (l listener) Accept(ctx context.Context) (*transport.Link, error) {
	return assemble(ctx, l.lanes, l.setup.AcceptStream, func(conn net.Conn, _ int) (int, error) {
		var index [1]byte
		_, err := io.ReadFull(conn, index[:])
		return int(index[0]), err
	})
}

// Dial opens the connections that the acceptor asked for, and tells it which lane each one is.
func (Transport) Dial(ctx context.Context, setup transport.Setup, address string) (*transport.Link, error) {
	lanes, err := strconv.Atoi(address)
	if err != nil || lanes < 1 || lanes > maxLanes {
		return nil, wire.Violation("the peer asked for %q connections", address)
	}
	return assemble(ctx, lanes, setup.DialStream, func(conn net.Conn, index int) (int, error) {
		_, err := conn.Write([]byte{byte(index)})
		return index, err
	})
}

// assemble makes a link out of the connections that open returns, in the order that number gives.
func assemble(ctx context.Context, lanes int, open func(context.Context) (net.Conn, error),
	number func(conn net.Conn, opened int) (int, error),
) (*transport.Link, error) {
	link := &transport.Link{Lanes: make([]transport.Lane, lanes), Attributes: attributes}
	link.Encrypted = true
	opened := new(transport.Link)
	for i := range lanes {
		conn, err := open(ctx)
		if err != nil {
			opened.Close()
			return nil, err
		}
		unbind := context.AfterFunc(ctx, func() { closeConn(conn) })
		index, err := number(conn, i)
		if !unbind() {
			err = context.Cause(ctx)
		} else if err == nil && (index >= lanes || link.Lanes[index] != nil) {
			err = wire.Violation("a connection claims to be lane %d of %d", index, lanes)
		}
		if err != nil {
			closeConn(conn)
			opened.Close()
			return nil, err
		}
		_, secure := conn.(*tls.Conn)
		link.Encrypted = link.Encrypted && secure
		link.Lanes[index] = newLane(newSocket(conn))
		opened.Lanes = append(opened.Lanes, link.Lanes[index])
	}
	return link, nil
}

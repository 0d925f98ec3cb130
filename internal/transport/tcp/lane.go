package tcp

import (
	"crypto/tls"
	"net"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/transport"
)

const (
	// prefixSize is the bytes before each frame: the sizes of its head and its body.
	prefixSize = 8
	// packBelow is the mean size of piece under which a body goes through a buffer. It also keeps
	// the pieces of any other body within the kernel's limit of 1,024 to a call.
	packBelow = 2048
)

// A lane is one connection.
type lane struct {
	socket socket
	conn   net.Conn // the socket's
	copier memcopy.Copier
	pieces [][]byte // scratch for one system call

	sender
	receiver
}

func newLane(s socket) *lane { return &lane{socket: s} }

func (l *lane) worthPacking(pieces [][]byte, size int) bool {
	return size < len(pieces)*packBelow || !l.socket.vectored()
}

func (l *lane) OnReady(wake func()) {
	l.socket.watch(func() {
		l.arrived.Store(true)
		wake()
	})
}

func (l *lane) Sleep(bool) bool {
	l.socket.mute(false)
	if l.stalled {
		l.socket.wakeWhenWritable()
	} else if l.refused {
		return false
	}
	return !l.arrived.Load() && !l.hasBuffered()
}

func (l *lane) Awake() { l.socket.mute(true) }

func (l *lane) Trim() {
	l.copier, l.pieces = memcopy.Copier{}, nil
	if len(l.out) == 0 {
		l.out = nil
	}
	if len(l.unread) == 0 {
		l.in, l.unread, l.busy = nil, nil, false
	}
	l.socket.trim()
}

func (l *lane) Abort() {
	conn := l.conn
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if underlay, ok := conn.(*transport.Underlay); ok {
		conn = underlay.Conn
	}
	if plain, ok := conn.(*net.TCPConn); ok {
		_ = plain.SetLinger(0) // it fails only if there is nothing left to send
	}
}

func (l *lane) Close() { l.socket.close() }

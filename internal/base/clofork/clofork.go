// Package clofork opens sockets that are closed in a forked child, since Linux has no SOCK_CLOFORK. A child that kept
// them would hold the agent's port, and hide the parent's death from its peers.
//
// Go never forks without exec, so this is plain dialing and listening until a library installs its [Host].
package clofork

import (
	"context"
	"errors"
	"net"
	"net/http/httptrace"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Host is a process that may fork.
type Host interface {
	// HoldForks keeps any fork waiting until the matching AllowForks. What lies between them must not block.
	HoldForks()
	AllowForks()
	// Mark has children close a socket. Forks are held from before the descriptor is made until it is marked.
	Mark(fd uintptr)
}

var host Host

// Install must come before any other call.
func Install(h Host) { host = h }

// Installed reports whether there is a host.
func Installed() bool { return host != nil }

func mark(socket syscall.Conn) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(host.Mark)
}

// A Dialer is a [net.Dialer] that has no Control function.
type Dialer net.Dialer

// DialContext is that of [net.Dialer].
func (d Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	plain := net.Dialer(d)
	if host == nil {
		return plain.DialContext(ctx, network, address)
	}
	// An attempt is traced after any lookup and just before its socket is made, and Control follows at once.
	var holding sync.Map // by address, since attempts at IPv4 and IPv6 may overlap
	allow := func(address string) {
		if _, held := holding.LoadAndDelete(address); held {
			host.AllowForks()
		}
	}
	plain.Control = func(_, address string, socket syscall.RawConn) error {
		defer allow(address)
		return socket.Control(host.Mark)
	}
	return plain.DialContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		ConnectStart: func(_, address string) {
			host.HoldForks()
			holding.Store(address, nil)
		},
		ConnectDone: func(_, address string, _ error) { allow(address) },
	}), network, address)
}

// Listen is that of config. Only one goroutine at a time may accept.
func Listen(config net.ListenConfig, network, address string) (net.Listener, error) {
	if host == nil {
		return config.Listen(context.Background(), network, address)
	}
	if network == "tcp" { // a lookup must not hold forks
		at, err := net.ResolveTCPAddr(network, address)
		if err != nil {
			return nil, &net.OpError{Op: "listen", Net: network, Err: err}
		}
		address = at.String()
	}
	host.HoldForks()
	defer host.AllowForks()
	plain, err := config.Listen(context.Background(), network, address)
	if err != nil {
		return nil, err
	}
	l := &listener{socket: plain.(socket)}
	l.dup, err = l.File()
	if err == nil {
		err = errors.Join(mark(l.socket), mark(l.dup))
	}
	if err != nil {
		_ = l.Close()
		return nil, err
	}
	return l, nil
}

// A socket is a listener of package net.
type socket interface {
	net.Listener
	syscall.Conn
	File() (*os.File, error)
	SetDeadline(time.Time) error
}

// A listener waits for a connection on a second descriptor, so that it holds forks only while it takes one.
type listener struct {
	socket
	dup *os.File
}

// acceptTimeout bounds the hold, in case the dialer has gone again.
const acceptTimeout = 20 * time.Millisecond

func (l *listener) Accept() (net.Conn, error) {
	for {
		l.awaitConn()
		if conn, err := l.take(); !errors.Is(err, os.ErrDeadlineExceeded) {
			return conn, err
		}
	}
}

// awaitConn fails only if the listener is closed, which take then reports.
func (l *listener) awaitConn() {
	if raw, err := l.dup.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return ready != 0
		})
	}
}

func (l *listener) take() (net.Conn, error) {
	host.HoldForks()
	defer host.AllowForks()
	_ = l.SetDeadline(time.Now().Add(acceptTimeout)) // if it is closed, Accept says so
	conn, err := l.socket.Accept()
	if err != nil {
		return nil, err
	}
	if err := mark(conn.(syscall.Conn)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func (l *listener) Close() error {
	defer l.dup.Close() //nolint:errcheck // it fails only where the socket's does
	return l.socket.Close()
}

// Adopt makes a connection of a socket's descriptor, which it closes. A child that was forked before may have a copy.
func Adopt(fd int) (net.Conn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close() //nolint:errcheck // the connection has a copy
	if host == nil {
		return net.FileConn(file)
	}
	host.HoldForks()
	defer host.AllowForks()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	if err := mark(conn.(syscall.Conn)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// ListenUnixgram is that of package net.
func ListenUnixgram(address string) (*net.UnixConn, error) {
	if host != nil {
		host.HoldForks()
		defer host.AllowForks()
	}
	socket, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: address})
	if err != nil || host == nil {
		return socket, err
	}
	if err := mark(socket); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

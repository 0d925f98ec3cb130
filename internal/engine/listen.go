package engine

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/errs"
	"github.com/ferry-xfer/ferry/internal/handshake"
)

const (
	// maxStrangers bounds the connections that have not yet shown a credential.
	maxStrangers = 1024
	// acceptPause follows a failed accept, which usually means that descriptors have run out.
	acceptPause = 50 * time.Millisecond
)

// listen also returns the addresses at which peers can reach the listener.
func listen(address string) (net.Listener, []string, error) {
	// Go would otherwise accept multipath TCP, and use keep-alives that heartbeats make needless.
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp", address)
	if err != nil {
		return nil, nil, err
	}
	bound := listener.Addr().(*net.TCPAddr)
	if !bound.IP.IsUnspecified() {
		return listener, []string{bound.String()}, nil
	}
	local, err := net.InterfaceAddrs()
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("listing this host's addresses: %w", err), listener.Close())
	}
	return listener, advertise(local, uint16(bound.Port)), nil
}

// advertise chooses the addresses for a listener on every interface. Loopback comes last, since on
// any other host it leads somewhere else.
func advertise(local []net.Addr, port uint16) (addresses []string) {
	for _, address := range local {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			addresses = append(addresses, netip.AddrPortFrom(prefix.Addr(), port).String())
		}
	}
	return append(addresses, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port).String())
}

func (a *Agent) acceptLoop() {
	for {
		raw, err := a.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			a.config.Logger.Error("cannot accept a connection", "cause", err)
			sleep(a.ctx, acceptPause)
		case !a.spawn(func() { a.admit(raw) }):
			_ = raw.Close()
		}
	}
}

func (a *Agent) admit(raw net.Conn) {
	ctx, cancel := context.WithTimeout(a.ctx, a.config.PeerTimeout)
	defer cancel()
	leave := a.lobby.enter(cancel)
	conn, err := handshake.Accept(ctx, raw, a.config.TLS, a.findKey)
	leave()
	switch {
	case err != nil:
	case conn.Claim.Kind == handshake.Stream:
		err = a.handOver(conn)
	default:
		err = a.answer(ctx, conn)
		conn.Drop()
	}
	if err != nil && !errors.Is(err, io.EOF) && a.ctx.Err() == nil {
		a.config.Logger.Warn("connection not admitted", "from", raw.RemoteAddr(), "cause", err)
	}
}

// findKey decides who may come in.
func (a *Agent) findKey(kind, setupID string) ([]byte, error) {
	hasSecret := len(a.config.Secret) > 0
	switch {
	case kind == handshake.Ticket:
		return a.ticket.Key[:], nil
	case kind == handshake.Stream:
		return a.streamKey(setupID)
	case kind == handshake.Secret && hasSecret:
		return a.config.Secret, nil
	case hasSecret:
		return nil, errs.New(errs.ErrDenied, "the agent admits only those with its ticket or its secret")
	case kind == handshake.Certificate && a.config.TLS != nil:
		return nil, nil
	default:
		return nil, errs.New(errs.ErrDenied, "the agent has no secret, and admits only those with its ticket")
	}
}

// A lobby holds the connections that have yet to show a credential. When it is full the oldest is
// turned out, so that silent strangers cannot lock peers out.
type lobby struct {
	mu      sync.Mutex
	waiting list.List
}

func (l *lobby) enter(turnOut context.CancelFunc) (leave func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting.Len() >= maxStrangers {
		l.waiting.Remove(l.waiting.Front()).(context.CancelFunc)()
	}
	place := l.waiting.PushBack(turnOut)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.waiting.Remove(place)
	}
}

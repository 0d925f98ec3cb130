package conn

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/fdlimit"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/conn/multirail"
)

// This file admits a link's further connections. Each must prove the key of the one that was admitted first.

// maxStreams is how many connections may wait for a transport to accept them.
const maxStreams = 16

var errNoSuchSetup = errs.New(errs.ErrDenied, "the connection belongs to no link that is being set up or can grow")

// A streamTaker is where the connections go that name one Offer.
type streamTaker struct {
	key       []byte
	encrypted bool
	take      takeFunc
}

// A takeFunc must detach the connection if it keeps it.
type takeFunc func(context.Context, *handshake.Conn, *fdlimit.Conn) error

// expectStreams admits a set-up's streams until forget is called. A call of take may still follow that.
func (m *Manager) expectStreams(s *setup, take takeFunc) (forget func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.streamTakers[s.id] = streamTaker{s.key, s.encrypted, take}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.streamTakers, s.id)
	}
}

func (m *Manager) streamTaker(id string) (streamTaker, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if taker, ok := m.streamTakers[id]; ok {
		return taker, nil
	}
	return streamTaker{}, errNoSuchSetup
}

func (m *Manager) deliverStream(ctx context.Context, conn *handshake.Conn, caller *fdlimit.Conn) error {
	taker, err := m.streamTaker(conn.Claim.Setup)
	if err != nil {
		return conn.Refuse(err)
	}
	if taker.encrypted && !conn.Encrypted() {
		return conn.Refuse(errs.New(errs.ErrDenied, "the link is encrypted, and this connection is not"))
	}
	return taker.take(ctx, conn, caller)
}

// detachUntilDone is for the last step before a connection becomes a lane. The end of ctx then stops its reads, but leaves it
// open for a goodbye. That step's error must pass through finish.
func detachUntilDone(ctx context.Context, conn *handshake.Conn) (stream net.Conn, finish func(error) error, err error) {
	stream, err = conn.Detach()
	if err != nil {
		return nil, nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = stream.SetReadDeadline(time.Now()) })
	return stream, func(err error) error {
		if !stop() && (err == nil || errors.Is(err, os.ErrDeadlineExceeded)) {
			return ctx.Err()
		}
		return err
	}, nil
}

// A setup is one proposal, and a Connector's [transport.Setup].
type setup struct {
	manager *Manager
	id      string
	key     []byte
	dialing bool

	// The dialer's. The address is nil if the acceptor was reached through the socket directory.
	address     *net.TCPAddr
	policy      handshake.Policy
	hasFallback bool
	load        *multirail.Load // or nil
	// The acceptor's.
	encrypted bool // the first connection is
	streams   chan *handshake.Conn
}

// setupFor returns the acceptor's side of a proposal that has come by a connection.
func (m *Manager) setupFor(first *handshake.Conn) *setup {
	return &setup{manager: m, id: rand.Text(), key: first.Key, encrypted: first.Encrypted()}
}

// beginSetup queues streams for AcceptStream. Its result closes those that are left.
func (m *Manager) beginSetup(first *handshake.Conn) (_ *setup, end func()) {
	s := m.setupFor(first)
	s.streams = make(chan *handshake.Conn, maxStreams)
	var mu sync.Mutex
	ended := false
	forget := m.expectStreams(s, func(_ context.Context, conn *handshake.Conn, _ *fdlimit.Conn) error {
		mu.Lock()
		defer mu.Unlock()
		if ended || len(s.streams) == maxStreams {
			return errNoSuchSetup
		}
		_, err := conn.Detach()
		if err == nil {
			s.streams <- conn
		}
		return err
	})
	return s, func() {
		forget()
		mu.Lock()
		defer mu.Unlock()
		ended = true
		for len(s.streams) > 0 {
			(<-s.streams).Drop()
		}
	}
}

func (s *setup) credential() handshake.Credential {
	return handshake.Credential{Kind: handshake.Stream, Setup: s.id, Key: s.key}
}

// connect goes where the first connection went.
func (s *setup) connect(ctx context.Context) (net.Conn, error) {
	if s.address == nil {
		return nil, errNoPort
	}
	return dialTCP(ctx, s.address.String())
}

func (s *setup) dial(ctx context.Context, connect connectFunc) (*handshake.Conn, error) {
	raw, err := connect(ctx)
	if err != nil {
		return nil, err
	}
	return handshake.Dial(ctx, raw, s.policy, s.credential())
}

func (s *setup) DialStream(ctx context.Context) (net.Conn, error) {
	conn, err := s.dial(ctx, s.connect)
	if err != nil {
		return nil, err
	}
	return conn.Detach()
}

func (s *setup) AcceptStream(ctx context.Context) (net.Conn, error) {
	select {
	case conn := <-s.streams:
		return conn.Conn, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *setup) Authenticate(ctx context.Context, raw net.Conn) (err error) {
	var conn *handshake.Conn
	if s.dialing {
		conn, err = handshake.Dial(ctx, raw, handshake.Policy{}, s.credential())
	} else {
		conn, err = handshake.Accept(ctx, raw, handshake.Policy{}, s.findKey)
	}
	if err == nil {
		_, err = conn.Detach()
	}
	return err
}

func (s *setup) findKey(kind, id string) ([]byte, error) {
	if kind != handshake.Stream || id != s.id {
		return nil, errNoSuchSetup
	}
	return s.key, nil
}

func (s *setup) WantsBulkLanes() bool { return s.manager.sessions.WantsBulkLanes() }

func (s *setup) HasFallback() bool { return s.hasFallback }

func (s *setup) SocketDir() socketdir.Dir { return s.manager.socketDir }

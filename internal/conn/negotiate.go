package conn

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"unicode"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// ErrNoTransport marks a negotiation in which every transport failed.
var ErrNoTransport = errors.New("no transport works between the two agents")

// Negotiate makes a link, by trying each transport in this agent's order of preference. Both agents learn why the
// earlier ones failed. If the connection fails when this end of a link is made, the acceptor may be using its own end
// already. Negotiate then passes the link to discard, which must close it.
func (o *Outgoing) Negotiate(ctx context.Context, joined wire.Joined, discard func(*transport.Link)) (Link, error) {
	var failures []string
	hungUp := false
	for _, t := range o.manager.transports {
		fallback := strings.Join(failures, "; ")
		if !slices.Contains(joined.Transports, t.Name()) {
			failures = append(failures, t.Name()+": not among the accepting agent's transports")
			continue
		}
		link, failure, err := o.propose(ctx, t, fallback, discard)
		if err != nil {
			return Link{}, err
		}
		if failure == nil {
			return link, nil
		}
		failures = append(failures, fmt.Sprintf("%s: %v", t.Name(), failure))
		hungUp = hungUp || isHangUp(failure)
	}
	err := o.conn.Refuse(fmt.Errorf("%w: %s", ErrNoTransport, plainText(strings.Join(failures, "; "))))
	if hungUp {
		err = fmt.Errorf("%w: %w", errHungUp, err)
	}
	return Link{}, err
}

// propose tries one transport. After a failure the next can be tried; after an err, none can.
func (o *Outgoing) propose(ctx context.Context, t transport.Transport, fallback string, discard func(*transport.Link)) (_ Link, failure, err error) {
	conn := o.conn
	if err := wire.Send(conn, wire.Try{Transport: t.Name(), Fallback: fallback}); err != nil {
		return Link{}, nil, err
	}
	offer, err := wire.Receive[wire.Offer](conn)
	if wire.IsRefusal(err) {
		return Link{}, err, nil
	} else if err != nil {
		return Link{}, nil, err
	}

	s := &setup{manager: o.manager, id: offer.Setup, key: conn.Key, dialing: true, dialed: o.Target.Addresses[0]}
	s.address, _ = conn.RemoteAddr().(*net.TCPAddr)
	link, failure := t.Dial(ctx, s, offer.Address)
	began := clock.Now()
	if failure != nil {
		err = wire.Refuse(conn, failure)
	} else {
		err = wire.Send(conn, wire.Ready{})
	}
	if err == nil {
		_, err = wire.Receive[wire.Ready](conn)
	}
	if err != nil && link != nil {
		discard(link)
	}
	switch {
	case wire.IsRefusal(err) && failure != nil:
		return Link{}, fmt.Errorf("%w (%w)", failure, err), nil
	case wire.IsRefusal(err):
		return Link{}, err, nil
	}
	return Link{link, fallbackError(fallback), began}, failure, err
}

// acceptTransport follows the dialer's proposals, and installs the first link that works.
func (m *Manager) acceptTransport(ctx context.Context, conn *handshake.Conn, answer Answer) error {
	joined := answer.Reply
	for _, t := range m.transports {
		joined.Transports = append(joined.Transports, t.Name())
	}
	if err := wire.Send(conn, joined); err != nil {
		return err
	}
	for { // until ctx ends, which closes conn
		try, err := wire.Receive[wire.Try](conn)
		if err != nil {
			return err
		}
		i := slices.Index(joined.Transports, try.Transport)
		if i < 0 {
			return wire.Violation("transport %q was not offered", try.Transport)
		}
		link, err := m.acceptProposal(ctx, conn, m.transports[i])
		if err != nil {
			return err
		}
		if link != nil {
			if err := answer.Install(Link{Link: link, Fallback: fallbackError(try.Fallback)}); err != nil {
				return err
			}
			return wire.Send(conn, wire.Ready{})
		}
	}
}

// acceptProposal is the acceptor's part in one proposal. It returns nil and no error if that failed.
func (m *Manager) acceptProposal(ctx context.Context, conn *handshake.Conn, t transport.Transport) (*transport.Link, error) {
	s := m.beginSetup(conn.Key)
	defer m.endSetup(s)
	listener, err := t.Listen(s)
	if err != nil {
		return nil, wire.Refuse(conn, err)
	}
	if err := wire.Send(conn, wire.Offer{Address: listener.Address(), Setup: s.id}); err != nil {
		listener.Close()
		return nil, err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	dialerReady := make(chan error, 1)
	go func() {
		_, err := wire.Receive[wire.Ready](conn)
		if err != nil {
			cancel()
		}
		dialerReady <- err
	}()
	link, failure := listener.Accept(ctx)
	listener.Close() // first, or a dialer that is still connecting to it would never reply
	err = <-dialerReady
	if err == nil && failure == nil {
		return link, nil
	}
	if link != nil {
		link.Close()
	}
	if err != nil && !wire.IsRefusal(err) {
		return nil, err
	}
	if failure == nil || errors.Is(failure, context.Canceled) {
		return nil, wire.Send(conn, wire.Ready{}) // the failure is the dialer's, which knows why
	}
	return nil, wire.Refuse(conn, failure)
}

func fallbackError(reasons string) error {
	if reasons == "" {
		return nil
	}
	return errors.New(plainText(reasons))
}

// plainText drops control characters, since the reasons may be a peer's words.
func plainText(reasons string) string {
	return strings.Join(strings.FieldsFunc(reasons, unicode.IsControl), " ")
}

// maxStreams is how many connections may wait for a transport to accept them.
const maxStreams = 16

var errNoSuchSetup = errs.New(errs.ErrDenied, "the connection belongs to no link that is being set up")

// A setup is the [transport.Setup] of one proposal. Each further connection must prove the key of the one that was
// admitted first.
type setup struct {
	manager *Manager
	id      string
	key     []byte
	dialing bool

	// The dialer's. The address is nil if the acceptor was reached through the socket directory.
	address *net.TCPAddr
	dialed  string // the host:port whose certificate TLS expects
	// The acceptor's.
	streams chan net.Conn
}

func (m *Manager) beginSetup(key []byte) *setup {
	s := &setup{manager: m, id: rand.Text(), key: key, streams: make(chan net.Conn, maxStreams)}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.setups[s.id] = s
	return s
}

func (m *Manager) endSetup(s *setup) {
	m.mu.Lock()
	delete(m.setups, s.id)
	m.mu.Unlock()
	close(s.streams)
	for conn := range s.streams {
		_ = conn.Close()
	}
}

func (m *Manager) streamKey(id string) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.setups[id]; s != nil {
		return s.key, nil
	}
	return nil, errNoSuchSetup
}

// deliverStream passes an accepted connection to the set-up whose key it has proved.
func (m *Manager) deliverStream(admitted *handshake.Conn) error {
	conn, err := admitted.Detach()
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.setups[admitted.Claim.Setup]; s != nil && len(s.streams) < maxStreams {
		s.streams <- conn
		return nil
	}
	admitted.Drop()
	return errNoSuchSetup
}

func (s *setup) credential() handshake.Credential {
	return handshake.Credential{Kind: handshake.Stream, Setup: s.id, Key: s.key}
}

func (s *setup) DialStream(ctx context.Context) (net.Conn, error) {
	if s.address == nil {
		return nil, errors.New("the peer's port cannot be reached, only its socket in Config.SocketDir")
	}
	raw, err := dialTCP(ctx, s.address.String())
	if err != nil {
		return nil, err
	}
	conn, err := handshake.Dial(ctx, raw, s.manager.policy.ForAddress(s.dialed), s.credential())
	if err != nil {
		return nil, err
	}
	return conn.Detach()
}

func (s *setup) AcceptStream(ctx context.Context) (net.Conn, error) {
	select {
	case conn := <-s.streams:
		return conn, nil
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

func (s *setup) SocketDir() socketdir.Dir { return s.manager.socketDir }

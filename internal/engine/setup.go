package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"net"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
)

// maxStreams is how many connections may wait for a transport to accept them.
const maxStreams = 16

var errNoSuchSetup = errs.New(errs.ErrDenied, "the connection belongs to no link that is being set up")

// A setup binds the further connections of one link to the one that was admitted first, by having
// each prove that connection's key.
type setup struct {
	agent   *Agent
	id      string
	key     []byte
	dialing bool

	// The dialer's. The address is nil if the acceptor was reached through the socket directory.
	address *net.TCPAddr
	name    string
	former  *Peer // the one that the link is for, or nil for a new one
	// The acceptor's.
	streams chan net.Conn
}

func (a *Agent) beginSetup(key []byte) *setup {
	s := &setup{agent: a, id: rand.Text(), key: key, streams: make(chan net.Conn, maxStreams)}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.setups[s.id] = s
	return s
}

func (a *Agent) endSetup(s *setup) {
	a.mu.Lock()
	delete(a.setups, s.id)
	a.mu.Unlock()
	close(s.streams)
	for conn := range s.streams {
		_ = conn.Close()
	}
}

func (a *Agent) streamKey(id string) ([]byte, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if s := a.setups[id]; s != nil {
		return s.key, nil
	}
	return nil, errNoSuchSetup
}

// handOver passes a connection from the agent's port to the set-up that it has proved itself for.
func (a *Agent) handOver(admitted *handshake.Conn) error {
	conn, err := admitted.Detach()
	if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if s := a.setups[admitted.Claim.Setup]; s != nil && len(s.streams) < maxStreams {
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
	conn, err := s.agent.open(ctx, s.address.String(), s.name, s.credential(), false)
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

func (s *setup) Striped() bool {
	s.agent.mu.Lock()
	defer s.agent.mu.Unlock()
	return s.agent.expected == nil
}

func (s *setup) SocketDir() socketdir.Dir { return s.agent.socketDir }

// Package conn connects agents. A [Manager] listens, authenticates, dials, breaks the tie when two agents dial each
// other, and negotiates a transport. The result is a [Link].
//
// The engine decides which session a link belongs to: through [Sessions] for the links that are accepted,
// and through a [JoinFunc] for those that are dialed.
package conn

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/conn/multirail"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// ErrAgentClosed is the error of every operation on an agent that has started to close.
var ErrAgentClosed = errs.New(errs.ErrClosed, "the agent has been closed")

const (
	// MaxBaseTimeout caps the timeout from which shorter waits are derived, so that a long one does not slow recovery down.
	MaxBaseTimeout = 10 * time.Second
	// TicksPerTimeout is how many ticks a base timeout has. Heartbeats and urgent redials are timed in ticks.
	TicksPerTimeout = 20
)

// Config holds a Manager's settings. The root package's Config describes most of them.
type Config struct {
	Self       *handshake.Self
	Listen     string
	Advertise  []string
	Interfaces []string
	Directory  directory.Directory // or nil
	SocketDir  string
	Secret     []byte
	TLS        *tls.Config
	Encryption handshake.Encryption
	Logger     *slog.Logger
	// MaxHandshakes is the capacity of each handshake queue.
	MaxHandshakes int
}

// Sessions is the engine, as a Manager sees it.
type Sessions interface {
	// Answer decides on a dialer's request to join. The connect lock for that instance is held until the answer has been
	// carried out. After an error the connection is closed with no reply.
	Answer(context.Context, Incoming) (Answer, error)
	// WantsBulkLanes reports whether a link has a use for lanes beside the first.
	WantsBulkLanes() bool
}

// A Link is a transport's link that both agents have made, and how it was chosen.
type Link struct {
	*transport.Link
	// Fallback says why no preferred transport is in use, or is nil.
	Fallback error
	// Unreachable tells the dialer that a preferred transport may work once the network has mended.
	Unreachable bool
	// Rails are the dialer's TCP rails to the peer, whatever the link's transport, or nil unless there are several.
	Rails *multirail.Set
	// Load is set for the dialer of a Multirail link.
	Load *multirail.Load
	// Began is a time on [clock.Now] after which the other agent attaches its end, or zero for now.
	Began time.Duration
	// Accepted says that the other agent dialed. It then has yet to use its end, and would take any frame, even a goodbye, as
	// the sign that this end has been installed.
	Accepted bool
}

// A Manager makes the links of one agent.
type Manager struct {
	config   Config
	sessions Sessions
	ctx      context.Context
	tasks    *guard.Guard

	transports []transport.Transport
	policy     handshake.Policy
	ticketKey  [len(wire.Ticket{}.Key)]byte
	listedKey  []byte // for the agent's directory entry, if it has no secret or TLS
	socketDir  socketdir.Dir

	listening listening
	// A connection is in the first queue until it has proved a credential, and then in the second.
	unauthenticated, authenticated handshakeQueue

	mu           sync.Mutex // never held across a call to sessions
	connectLocks map[wire.InstanceID]*connectLock
	streamTakers map[string]streamTaker // by the ID in an Offer
}

// NewManager binds the agent's listeners. Nothing is accepted before [Manager.Start].
//
// The manager lives as long as its agent. Its goroutines and calls hold tasks, and end with ctx.
func NewManager(ctx context.Context, tasks *guard.Guard, config Config, sessions Sessions) (*Manager, error) {
	policy, err := handshake.NewPolicy(config.TLS, config.Encryption)
	if err != nil {
		return nil, err
	}
	m := &Manager{
		config: config, sessions: sessions, ctx: ctx, tasks: tasks, policy: policy,
		unauthenticated: handshakeQueue{capacity: config.MaxHandshakes, grace: config.Self.PeerTimeout / 20},
		authenticated:   handshakeQueue{capacity: config.MaxHandshakes, grace: config.Self.PeerTimeout / 2},
		connectLocks:    make(map[wire.InstanceID]*connectLock),
		streamTakers:    make(map[string]streamTaker),
	}
	rand.Read(m.ticketKey[:])
	if _, ok := m.ownCredential(); !ok && config.Directory != nil {
		m.listedKey, m.policy.Private = handshake.NewKey(config.Directory.Private()), config.Directory.Private
	}
	if config.SocketDir != "" {
		m.socketDir, err = socketdir.Open(config.SocketDir)
		if err != nil {
			return nil, inSocketDir(err)
		}
	}
	if err := m.bind(config.Listen); err != nil {
		return nil, err
	}
	return m, nil
}

// Start accepts connections and publishes the agent. The transports are in order of preference. They are not in
// Config because those with NICs are opened for the address that was bound.
func (m *Manager) Start(transports []transport.Transport) error {
	m.transports = transports
	return m.serve()
}

func (m *Manager) timeout() time.Duration { return m.config.Self.PeerTimeout }

// BaseTimeout is the agent's peer timeout, up to [MaxBaseTimeout].
func (m *Manager) BaseTimeout() time.Duration { return min(m.timeout(), MaxBaseTimeout) }

func (m *Manager) ownCredential() (_ handshake.Credential, ok bool) {
	return handshake.OwnCredential(m.config.Secret, m.config.TLS)
}

// findKey returns the key that a dialer must prove for a kind of credential, or why that kind is refused.
func (m *Manager) findKey(kind, setupID string) ([]byte, error) {
	own, ok := m.ownCredential()
	switch {
	case kind == handshake.Ticket:
		return m.ticketKey[:], nil
	case kind == handshake.Stream:
		taker, err := m.streamTaker(setupID)
		return taker.key, err
	case ok && kind == own.Kind:
		return own.Key, nil
	case own.Kind == handshake.Secret && kind == handshake.Bound:
		return own.BoundTo(m.config.Self.Instance).Key, nil
	case m.listedKey != nil && kind == handshake.Listed:
		return m.listedKey, nil
	case own.Kind == handshake.Secret:
		return nil, errs.New(errs.ErrDenied, "the agent admits only those with its ticket or its secret")
	case own.Kind == handshake.Local, m.listedKey != nil && kind == handshake.Secret:
		return nil, errs.New(errs.ErrDenied, "the agent has no secret: set FERRY_SECRET there too")
	default:
		return nil, errs.New(errs.ErrDenied, "the agent has no secret, and admits only those with its ticket")
	}
}

var errYielded = errors.New("the other agent is connecting to this one at the same time")

// A connectLock is the right to set up a link with one instance. Both agents hold theirs throughout a set-up.
type connectLock struct {
	released chan struct{}
	cancel   context.CancelFunc // nil for a dialer's
}

// lockConnect waits for an instance's connect lock. When two agents dial each other, each holds the lock that the other
// needs. The one with the lower instance ID breaks the tie: its acceptor gets errYielded, and the other's dialer retries.
//
// An acceptor passes what cancels its set-up. That instance's next connection calls it, since its dialer has given the
// earlier one up.
func (m *Manager) lockConnect(ctx context.Context, instance wire.InstanceID, cancel context.CancelFunc) (unlock func(), err error) {
	accepting := cancel != nil
	mine := &connectLock{make(chan struct{}), cancel}
	for {
		m.mu.Lock()
		held := m.connectLocks[instance]
		if held == nil {
			m.connectLocks[instance] = mine
		}
		m.mu.Unlock()
		switch {
		case held == nil:
			return func() {
				m.mu.Lock()
				delete(m.connectLocks, instance)
				m.mu.Unlock()
				close(mine.released)
			}, nil
		case accepting && held.cancel != nil:
			held.cancel()
		case accepting && bytes.Compare(m.config.Self.Instance[:], instance[:]) < 0:
			return nil, errYielded
		}
		select {
		case <-held.released:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// SocketDir returns the directory that containers share, or "".
func (m *Manager) SocketDir() socketdir.Dir { return m.socketDir }

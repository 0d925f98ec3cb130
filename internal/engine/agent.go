package engine

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/conn"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/engine/counters"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var errAgentClosed = conn.ErrAgentClosed

// NoListen is the Listen of an agent that only dials.
const NoListen = conn.NoListen

// Config is the root package's Config, with the defaults filled in.
type Config struct {
	Name        string
	Listen      string
	Advertise   []string
	Interfaces  []string
	Directory   directory.Directory // or nil
	SocketDir   string
	Secret      []byte
	TLS         *tls.Config
	Encryption  handshake.Encryption
	Transports  []transport.Transport
	PeerTimeout time.Duration
	Logger      *slog.Logger
	Limits      Limits
}

// An Agent is one endpoint, and owns everything else.
type Agent struct {
	config   Config
	self     *handshake.Self
	conns    *conn.Manager
	inboxes  [wire.Channels]inbox
	events   eventQueue
	counters counters.Set
	budget   atomic.Int64 // what is left of Limits.Budget

	nics

	ctx    context.Context // ends when the agent starts to close
	cancel context.CancelCauseFunc
	// tasks counts the goroutines that Close waits for. It starts to close under mu.
	tasks     guard.Guard
	closeOnce sync.Once

	mu           sync.Mutex
	regions      map[*region.Region]*Region
	sharesByName map[string]*Share
	sharesByID   map[uint64]*Share
	peers        map[wire.InstanceID]*Peer
	lost         lostPeers
	expected     map[wire.InstanceID]Expected // for the instances that have yet to connect; nil unless Expect was called
}

// NewAgent starts an agent.
func NewAgent(config Config) (*Agent, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	a := &Agent{
		config:       config,
		regions:      make(map[*region.Region]*Region),
		sharesByName: make(map[string]*Share),
		sharesByID:   make(map[uint64]*Share),
		peers:        make(map[wire.InstanceID]*Peer),
		lost:         lostPeers{byInstance: make(map[wire.InstanceID]*Peer)},
	}
	for i := range a.inboxes {
		a.inboxes[i].ready = make(chan struct{}, 1)
	}
	a.budget.Store(config.Limits.Budget)
	a.OpenChannel(ApplicationChannel)
	var err error
	a.self, err = handshake.NewSelf(config.Name, config.PeerTimeout)
	if err != nil {
		return nil, err
	}
	a.ctx, a.cancel = context.WithCancelCause(context.Background())
	a.conns, err = conn.NewManager(a.ctx, &a.tasks, conn.Config{
		Self: a.self, Listen: config.Listen, Advertise: config.Advertise, Directory: config.Directory, SocketDir: config.SocketDir,
		Interfaces: config.Interfaces, Secret: config.Secret, TLS: config.TLS, Encryption: config.Encryption,
		Logger: config.Logger, MaxHandshakes: config.Limits.Handshakes,
	}, sessions{a})
	if err != nil {
		return nil, err
	}
	if err := a.openNICs(); err != nil {
		return nil, errors.Join(err, a.conns.StopListening())
	}
	if err := a.conns.Start(a.config.Transports); err != nil {
		return nil, errors.Join(err, a.Close())
	}
	return a, nil
}

func (c *Config) check() error {
	switch {
	case len(c.Name) > wire.MaxName:
		return errs.New(errs.ErrLimit, "a name of %d bytes is longer than %d", len(c.Name), wire.MaxName)
	case c.Name == "" || !utf8.ValidString(c.Name):
		return errors.New("the name must be UTF-8 text, and not empty")
	case c.PeerTimeout < handshake.MinPeerTimeout:
		return errs.New(errs.ErrRange, "Config.PeerTimeout is %v, and must be at least %v", c.PeerTimeout, handshake.MinPeerTimeout)
	case slices.Contains(c.Transports, nil):
		return errors.New("Config.Transports holds a zero Transport")
	}
	return handshake.CheckSecret(c.Secret)
}

// Name returns the agent's name.
func (a *Agent) Name() string { return a.config.Name }

// Addr returns the address that the agent listens on, or "" if there is none.
func (a *Agent) Addr() string { return a.conns.Addr() }

// Ticket returns the text that lets a peer connect to this instance, or "" if it does not listen.
func (a *Agent) Ticket() string { return a.conns.Ticket() }

// Listen makes an agent that was started with [NoListen] listen. It does nothing if the agent listens already.
func (a *Agent) Listen(address string) error { return a.conns.Listen(address) }

// Peers returns the live peers, in order of name.
func (a *Agent) Peers() []*Peer {
	a.mu.Lock()
	peers := slices.Collect(maps.Values(a.peers))
	a.mu.Unlock()
	peers = slices.DeleteFunc(peers, func(p *Peer) bool { return p.Err() != nil })
	slices.SortFunc(peers, func(p, q *Peer) int { return cmp.Compare(p.Name(), q.Name()) })
	return peers
}

// Close ends every peer, share and region, and waits for them. A concurrent call waits too.
func (a *Agent) Close() (err error) {
	a.closeOnce.Do(func() {
		a.awaitOrphans(a.Peers()...)
		a.mu.Lock()
		a.tasks.StartClose()
		peers := slices.AppendSeq(slices.Collect(maps.Values(a.peers)), maps.Values(a.lost.byInstance))
		shares := slices.Collect(maps.Values(a.sharesByID))
		regions := slices.Collect(maps.Values(a.regions))
		a.mu.Unlock()

		var withdrawn sync.WaitGroup // concurrently, so that a directory that is down delays no revocation
		defer withdrawn.Wait()
		withdrawn.Go(a.conns.Withdraw)
		for _, p := range peers {
			p.end(errAgentClosed)
		}
		a.cancel(errAgentClosed)
		err = a.conns.StopListening()
		for _, r := range regions {
			r.Guard.StartClose() // all at once, so that one slow store does not keep the others open
		}
		closeShares(shares)
		for _, r := range regions {
			err = errors.Join(err, r.Close())
		}
		a.tasks.Close()
		err = errors.Join(err, a.closeNICs())
	})
	return err
}

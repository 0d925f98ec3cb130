package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/engine/counters"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var errAgentClosed = errs.New(errs.ErrClosed, "the agent has been closed")

// Config is the root package's Config, with the defaults filled in.
type Config struct {
	Name        string
	Listen      string
	Advertise   []string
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
	config    Config
	self      *handshake.Self
	policy    handshake.Policy
	ticket    wire.Ticket // its addresses are under the lock of listening
	listedKey []byte      // for its entry in the directory, if it has no secret or TLS
	inboxes   [wire.Channels]inbox
	events    eventQueue
	counters  counters.Set

	nics
	socketDir socketdir.Dir
	listening listening
	// Connections wait in the first lobby until they have shown a credential, and then in the second.
	strangers, joiners lobby

	ctx    context.Context // ends when the agent starts to close
	cancel context.CancelCauseFunc
	// tasks counts the goroutines that Close waits for. It is barred under mu.
	tasks     guard.Guard
	closeOnce sync.Once

	mu           sync.Mutex
	regions      map[*region.Region]*Region
	sharesByName map[string]*Share
	sharesByID   map[uint64]*Share
	peers        map[wire.InstanceID]*Peer
	absent       absentees
	turns        map[wire.InstanceID]*turn
	setups       map[string]*setup
	expected     map[wire.InstanceID]Expected // for the runs that have yet to connect; nil unless Expect was called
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
		absent:       absentees{byRun: make(map[wire.InstanceID]*Peer)},
		turns:        make(map[wire.InstanceID]*turn),
		setups:       make(map[string]*setup),
		strangers:    lobby{places: config.Limits.Handshakes, stay: config.PeerTimeout / 20},
		joiners:      lobby{places: config.Limits.Handshakes, stay: config.PeerTimeout / 2},
	}
	for i := range a.inboxes {
		a.inboxes[i].ready = make(chan struct{}, 1)
	}
	a.OpenChannel(ApplicationChannel)
	var err error
	a.policy, err = handshake.NewPolicy(config.TLS, config.Encryption)
	if err != nil {
		return nil, err
	}
	a.self, err = handshake.NewSelf(config.Name, config.PeerTimeout)
	if err != nil {
		return nil, err
	}
	a.ticket.Instance = a.self.Instance
	rand.Read(a.ticket.Key[:])
	if _, ok := a.ownCredential(); !ok && config.Directory != nil {
		a.listedKey, a.policy.Private = handshake.NewKey(config.Directory.Private()), config.Directory.Private
	}
	if err := a.openSocketDir(); err != nil {
		return nil, err
	}
	if err := a.bind(config.Listen); err != nil {
		return nil, err
	}
	if err := a.openNICs(); err != nil {
		return nil, errors.Join(err, a.listening.close())
	}
	a.ctx, a.cancel = context.WithCancelCause(context.Background())
	if err := a.serve(); err != nil {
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

// Peers returns the live peers, in order of name.
func (a *Agent) Peers() []*Peer {
	a.mu.Lock()
	peers := slices.Collect(maps.Values(a.peers))
	a.mu.Unlock()
	peers = slices.DeleteFunc(peers, func(p *Peer) bool { return p.Err() != nil })
	slices.SortFunc(peers, func(p, q *Peer) int { return cmp.Compare(p.Name(), q.Name()) })
	return peers
}

// spawn runs f on a goroutine that Close waits for, unless the agent is closing.
func (a *Agent) spawn(f func()) bool {
	if !a.tasks.Acquire() {
		return false
	}
	go func() {
		defer a.tasks.Release()
		f()
	}()
	return true
}

// Close ends every peer, share and region, and waits for them. A concurrent call waits too.
func (a *Agent) Close() (err error) {
	a.closeOnce.Do(func() {
		a.mu.Lock()
		a.tasks.StartClose()
		peers := slices.AppendSeq(slices.Collect(maps.Values(a.peers)), maps.Values(a.absent.byRun))
		shares := slices.Collect(maps.Values(a.sharesByID))
		regions := slices.Collect(maps.Values(a.regions))
		a.mu.Unlock()

		var delisted sync.WaitGroup // beside the rest, so that a directory that is down delays no revocation
		defer delisted.Wait()
		delisted.Go(a.delist)
		for _, p := range peers {
			p.end(errAgentClosed)
		}
		a.cancel(errAgentClosed)
		err = a.stopListening()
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

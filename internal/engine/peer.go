package engine

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/queue"
	"github.com/ferry-xfer/ferry/internal/conn"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/conn/multirail"
	"github.com/ferry-xfer/ferry/internal/engine/ipc"
	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A Peer is one instance of another agent.
type Peer struct {
	agent   *Agent
	id      handshake.Identity
	handler Handler // or nil
	// session is the latest. It is replaced under both the agent's lock and the peer's, once the one before has gone.
	session atomic.Pointer[session]
	lost    lostEntry
	// lastSessionID is that of the latest session that had a link. It is guarded by the connect lock of its instance.
	lastSessionID string
	// nameConfirmed says that the name is from a handshake, and not only from ConnectAsync. It changes only during a session.
	nameConfirmed bool

	delegations semaphore // has a value for each delegated write that is asked of it
	mappings    *ipc.Mappings
	exposed     regionCache
	// sleepers counts the transfers that someone sleeps on.
	sleepers atomic.Int32
	// orphans counts the notifications of reads that have ended, until they are answered. noOrphans is told as that reaches zero.
	orphans   atomic.Int32
	noOrphans chan struct{}
	// epoch counts its links, and the resets of their RMA queues.
	epoch     atomic.Uint64
	validator validator
	// inboxCredit is guarded by the lock of each inbox.
	inboxCredit [wire.Channels]creditState
	// failuresQueued counts its CopyFailed events, under the event queue's lock.
	failuresQueued int
	// What has come in this session. These belong to the poller of the link's first lane.
	receipts    [wire.Channels]wire.Receipts
	reportsSeen uint64

	handleOnce sync.Once
	handle     any

	mu               sync.Mutex
	err              error
	unusable         error // what its handles give: err, or that it has been closed since
	final            bool  // it will have no more sessions
	sessionConfirmed bool  // the other agent is known to have had a session too
	link             *link // nil while it is being made
	attrs            transport.Attributes
	fallback         error
	redialAt         *conn.Target   // nil if this side knows no address
	rails            *multirail.Set // by which it has been dialed, or nil
	dialedFrom       netip.Addr     // if it has ever dialed this agent by TCP

	active      queue.Of[*Request] // the transfers that are under way
	activeCount int
	fence       writeFence
	notifier
	failures    []failure
	reportsMade uint64
	succeeded   peerTransfers
}

// A query is a request of one frame with no body.
type query struct {
	op         wire.Op
	rest       []byte
	descriptor wire.Descriptor // the answer to OpOpen
	// These are for any other operation, if its reply came before the request failed. The answer is that of a success.
	answered bool
	answer   []byte
}

func newPeer(a *Agent, id handshake.Identity, handler Handler) *Peer {
	p := &Peer{agent: a, id: id, handler: handler, attrs: noLinkAttributes, delegations: make(semaphore, maxDelegations)}
	p.noOrphans = make(chan struct{}, 1)
	p.mappings = ipc.NewMappings(remote{p}, a.conns.SocketDir(), a.config.PeerTimeout)
	return p
}

// BelongsTo is that of [plan.Peer].
func (p *Peer) BelongsTo(agent any) bool { return agent == p.agent }

// Name returns the name that the other agent gave itself.
func (p *Peer) Name() string { return p.id.Name }

// Done is closed when the present session ends.
func (p *Peer) Done() <-chan struct{} { return p.session.Load().ctx.Done() }

// Err returns why the latest session has ended, or nil.
func (p *Peer) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

// Path returns the transport in use.
func (p *Peer) Path() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.attrs.Path
}

// Encrypted reports whether the link is under TLS.
func (p *Peer) Encrypted() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.attrs.Encrypted
}

// Fallback returns why no transport that was preferred to Path is in use, or nil.
func (p *Peer) Fallback() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if missing := p.link.missingRails(); missing != nil {
		return errs.Also(p.fallback, missing)
	}
	return p.fallback
}

// PublicHandle returns the one public handle of this peer, which create makes the first time.
func (p *Peer) PublicHandle(create func(*Peer) any) any {
	p.handleOnce.Do(func() { p.handle = create(p) })
	return p.handle
}

func (p *Peer) isSelf() bool { return p.id.Instance == p.agent.self.Instance }

func (p *Peer) currentLink() *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.link
}

// Open returns a region that stands for one of the peer's shares.
func (p *Peer) Open(ctx context.Context, name string) (*Region, error) {
	if err := checkShareName(name); err != nil {
		return nil, err
	}
	epoch := p.epoch.Load()
	descriptor, err := p.query(ctx, wire.OpOpen, []byte(name))
	if err != nil {
		return nil, err
	}
	remote := p.regionOf(descriptor)
	remote.KeysValidated.Store(epoch)
	return p.handleOf(remote), nil
}

func (p *Peer) handleOf(remote *region.Region) *Region {
	p.keepValidated(remote)
	return &Region{Region: remote, agent: p.agent, free: func() error {
		p.validator.forget(remote)
		return p.mappings.Drop(remote)
	}}
}

func (p *Peer) regionOf(descriptor wire.Descriptor) *region.Region {
	remote := region.New(region.Remote, descriptor.Size, p)
	remote.Readable, remote.Writable = descriptor.Readable, descriptor.Writable
	remote.ShareID, remote.ShareStaged, remote.ShareObjects = descriptor.ID, descriptor.Staged, descriptor.Objects
	remote.ShareKeys, remote.ShareExposed, remote.SharePulls = descriptor.Keys, descriptor.Exposed, descriptor.Pulls
	if descriptor.Unkeyed != "" {
		remote.ShareUnkeyed = fmt.Errorf("%w: %w", plan.ErrNoKeys, wire.ParseFailure(wire.StatusFailed, descriptor.Unkeyed))
	}
	remote.ShareMappable = descriptor.Mappable
	if descriptor.Unmapped != "" {
		remote.ShareUnmapped = fmt.Errorf("%w: %w", wire.ErrUnmapped, wire.ParseFailure(wire.StatusFailed, descriptor.Unmapped))
	}
	return remote
}

func (p *Peer) query(ctx context.Context, op wire.Op, rest []byte) (wire.Descriptor, error) {
	q := &query{op: op, rest: rest}
	err := p.ask(ctx, q)
	return q.descriptor, err
}

func (p *Peer) ask(ctx context.Context, q *query) error {
	r := p.newRequest(kindQuery)
	r.query, r.size = q, 1
	return r.perform(ctx, 0, nil)
}

// Notify returns once the message is queued on the given channel of the peer.
func (p *Peer) Notify(ctx context.Context, channel uint8, message []byte) error {
	if message == nil {
		message = []byte{}
	}
	return p.newRequest(kindNotify).perform(ctx, channel, message)
}

func (a *Agent) peerOf(instance wire.InstanceID) *Peer {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.peers[instance]
}

func (a *Agent) peerCount() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.peers)
}

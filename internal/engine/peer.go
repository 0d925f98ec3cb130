package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/errs"
	"github.com/ferry-xfer/ferry/internal/handshake"
	"github.com/ferry-xfer/ferry/internal/queue"
	"github.com/ferry-xfer/ferry/internal/region"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var (
	errPeerClosed = errs.New(errs.ErrClosed, "the peer has been closed")
	errGoodbye    = errs.New(errs.ErrPeerLost, "it has closed its end")
)

// A Peer is one session with one run of another agent.
type Peer struct {
	agent   *Agent
	id      handshake.Identity
	session string // empty until its first link; guarded by the turn for its run
	tenant  Tenant // or nil

	done     chan struct{} // closed when err is set
	gone     chan struct{} // closed after that, once its link has retired
	relinked chan struct{}
	pulls    chan struct{} // has a value for each that is asked of it
	imports  imports
	scratch  scratch
	// watchers counts the runs that someone sleeps on.
	watchers atomic.Int32
	// epoch counts its links, and the breaks of their cards' queues.
	epoch atomic.Uint64
	// accounts are guarded by the locks of their inboxes.
	accounts [wire.Channels]account
	// failuresQueued counts its CopyFailed events, under the journal's lock.
	failuresQueued int
	// What has come in this session. These belong to the driver of the link's first lane.
	notesSeen   [wire.Channels]uint64
	reportsSeen uint64

	frontOnce sync.Once
	front     any

	mu       sync.Mutex
	err      error
	unusable error // what its handles give: err, or that it has been closed since
	link     *link // nil while it is being made
	traits   transport.Traits
	fallback error
	redialAt *target // nil if this side has never dialed

	small, bulk dataQueue
	piped       runQueue // runs that the pipeline is carrying, by copies of its own
	notes       [wire.Channels]runQueue
	credit      [wire.Channels]credit
	strays      int    // writes of failed runs that have not been answered
	unfenced    uint64 // how often those have fallen to none
	tallies     [wire.Channels]tally
	failures    []failure
	reportsMade uint64
	succeeded   peerRuns
	// watchingStalls says that a call to checkStalls is due.
	watchingStalls bool
}

type runQueue = queue.Of[*Request]

// A query is a request of one frame with no body.
type query struct {
	op    wire.Op
	rest  []byte
	grant wire.Grant // the answer to OpOpen
}

// Name returns the name that the other agent gave itself.
func (p *Peer) Name() string { return p.id.Name }

// Done is closed when the peer is lost or closed.
func (p *Peer) Done() <-chan struct{} { return p.done }

// Err returns why Done is closed, or nil.
func (p *Peer) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

// Path returns the transport in use.
func (p *Peer) Path() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.traits.Path
}

// Encrypted reports whether the link is under TLS.
func (p *Peer) Encrypted() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.traits.Encrypted
}

// Fallback returns why no transport that was preferred to Path is in use, or nil.
func (p *Peer) Fallback() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.fallback
}

// Front returns the one public handle of this peer, which create makes the first time.
func (p *Peer) Front(create func(*Peer) any) any {
	p.frontOnce.Do(func() { p.front = create(p) })
	return p.front
}

func (p *Peer) isSelf() bool { return p.id.Run == p.agent.self.Run }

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
	grant, err := p.ask(ctx, wire.OpOpen, []byte(name))
	if err != nil {
		return nil, err
	}
	remote := p.regionOf(grant)
	remote.KeysVouched.Store(epoch)
	return p.handleOf(remote), nil
}

func (p *Peer) handleOf(remote *region.Region) *Region {
	return &Region{Region: remote, agent: p.agent, free: func() error { return p.imports.drop(remote) }}
}

func (p *Peer) regionOf(grant wire.Grant) *region.Region {
	remote := region.New(region.Remote, grant.Size, p)
	remote.Readable, remote.Writable = grant.Readable, grant.Writable
	remote.ShareKey, remote.ShareStaged, remote.ShareObjects = grant.Key, grant.Staged, grant.Objects
	if remote.ShareKeys = grant.Keys; grant.Unkeyed != "" {
		remote.ShareUnkeyed = fmt.Errorf("%w: %w", errNoKeys, wire.ParseFailure(wire.StatusFailed, grant.Unkeyed))
	}
	if remote.ShareMappable = grant.Mappable; grant.Unmapped != "" {
		remote.ShareUnmapped = fmt.Errorf("%w: %w", wire.ErrUnmapped, wire.ParseFailure(wire.StatusFailed, grant.Unmapped))
	}
	return remote
}

func (p *Peer) ask(ctx context.Context, op wire.Op, rest []byte) (wire.Grant, error) {
	r := p.newRequest(kindQuery)
	r.query, r.size = &query{op: op, rest: rest}, 1
	err := r.perform(ctx, 0, nil)
	return r.query.grant, err
}

// Notify returns once the message is queued on the given channel of the peer.
func (p *Peer) Notify(ctx context.Context, channel uint8, message []byte) error {
	if message == nil {
		message = []byte{}
	}
	return p.newRequest(kindNotify).perform(ctx, channel, message)
}

// Close ends the session, and waits until nothing of it is left.
func (p *Peer) Close() {
	p.end(errPeerClosed)
	<-p.gone
}

// end fails the peer's runs, and has its supervisor clean up. The first cause stands.
func (p *Peer) end(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err == nil || errors.Is(cause, errs.ErrClosed) {
		p.unusable = cause
	}
	if p.err == nil {
		p.err = cause
		p.countEnd()
		close(p.done)
		for _, r := range p.runs() {
			r.abort(cause)
		}
	}
}

// A route is a link that is ready to be attached, and how it was chosen.
type route struct {
	ports    *transport.Link
	fallback error
}

// attach gives a link to a peer that has none. It closes the link if the peer has ended.
func (p *Peer) attach(r route) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		abandon(r.ports)
		return p.err
	}
	p.handInRuns()
	p.epoch.Add(1)
	if r.ports.Shortfall != nil {
		r.fallback = errs.Also(r.fallback, fmt.Errorf("%s lacks a rail: %w", r.ports.Path, r.ports.Shortfall))
	}
	p.agent.ledger.Link(r.ports.Path, r.fallback != nil)
	p.link, p.traits, p.fallback = newLink(p, r.ports), r.ports.Traits, r.fallback
	for _, queued := range p.runs() {
		queued.path = p.traits.Path
	}
	p.link.start()
	select {
	case p.relinked <- struct{}{}:
	default:
	}
	return nil
}

// addPeer starts a session on its first link. The caller has the turn for that run, and has seen any
// earlier session with it go.
func (a *Agent) addPeer(id handshake.Identity, session string, r route, redialAt *target) (*Peer, error) {
	a.mu.Lock()
	defer a.mu.Unlock() // so that nobody sees a new peer before it has its link
	p, err := a.peerFor(id, nil)
	if err != nil {
		abandon(r.ports)
		return nil, err
	}
	if p.begin(id, session, r, redialAt) != nil {
		return nil, errSessionGone
	}
	return p, nil
}

// begin gives a peer its session and its first link. The caller has the turn for that run.
func (p *Peer) begin(id handshake.Identity, session string, r route, redialAt *target) error {
	p.mu.Lock()
	p.id.PeerTimeout, p.session, p.redialAt = id.PeerTimeout, session, redialAt
	p.mu.Unlock()
	return p.attach(r)
}

// peerFor returns the live peer for a run. One that it has to make has no link, and dials first if that is not nil.
// The caller holds mu, which is let go while an earlier peer for the run is being torn down.
func (a *Agent) peerFor(id handshake.Identity, first *target) (*Peer, error) {
	for p := a.peers[id.Run]; p != nil; p = a.peers[id.Run] {
		if p.Err() == nil {
			return p, nil
		}
		a.mu.Unlock()
		<-p.gone // which needs no help from the other agent
		a.mu.Lock()
	}
	if a.tasks.Barred() {
		return nil, errAgentClosed
	}
	p := &Peer{
		agent: a, id: id, tenant: a.tenants[id.Run], traits: unlinked,
		done: make(chan struct{}), gone: make(chan struct{}), relinked: make(chan struct{}, 1),
		pulls: make(chan struct{}, maxPulls), scratch: scratch{turns: make(chan struct{}, pipeWidth)},
	}
	delete(a.tenants, id.Run)
	a.post(Event{Kind: PeerJoined, Peer: p}, 0) // before a link can bring other news of it
	a.peers[id.Run] = p
	a.spawn(func() { p.supervise(first) }) // tasks is barred only under mu, so this cannot be refused
	return p, nil
}

func (a *Agent) peerOf(run wire.RunID) *Peer {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.peers[run]
}

func (a *Agent) peerCount() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.peers)
}

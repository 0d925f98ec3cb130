package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/conn"
	"github.com/ferry-xfer/ferry/internal/transport"
)

// A link is one connection's worth of lanes to a peer. A peer has at most one, and may outlive it.
type link struct {
	transport.Attributes
	peer    *Peer
	first   *lane
	all     atomic.Pointer[[]*lane] // it grows under the peer's lock, and not once the link is dead
	workers sync.WaitGroup          // the goroutines that call stores for its lanes
	ctx     context.Context         // ends when it stops, for the workers that wait on a network
	cancel  context.CancelFunc
	// borrowed is its part of the agent's budget.
	borrowed atomic.Int64

	abortOnce sync.Once
	cause     error
	broken    chan struct{}
	dead      atomic.Bool // no more chunks may be claimed. It is set under the peer's lock
	// suspect says that it is worth replacing. These two are guarded by the peer's lock.
	suspect        bool
	longestSilence time.Duration // of any lane
	// tornDown is closed once nothing that came by this link can be applied any more.
	tornDown chan struct{}

	serial uint32 // of this agent's latest counted write. It is guarded by the peer's lock
	tally  tally  // of the peer's

	balance balance
	failover
	fairness
	growth
	routing
	writeDeadline
}

func newLink(p *Peer, r conn.Link) *link {
	raw := r.Link
	k := &link{Attributes: raw.Attributes, peer: p, broken: make(chan struct{}), tornDown: make(chan struct{})}
	k.ctx, k.cancel = context.WithCancel(context.Background())
	k.startDeadline(r, p.id.PeerTimeout, p.tick())
	var lanes []*lane
	for _, lane := range raw.Lanes {
		lanes = append(lanes, newLane(k, lane))
	}
	k.first = lanes[0]
	k.all.Store(&lanes)
	for i, queue := range raw.RMAQueues {
		lanes[i].rma.open(queue)
	}
	k.first.takesSmall, k.first.handler = true, p.handler
	if p.handler != nil && len(raw.RMAQueues) > 0 {
		k.first.queue.freeSlots &^= zeroCopySlots
	}
	k.planGrowth(raw.Grower)
	k.planFailover(r)
	k.pairs = raw.Pairs
	for i, l := range lanes {
		l.extra = k.isExtra(l, lanes[:i])
	}
	return k
}

func (k *link) start() {
	k.acceptLanes()
	k.watchPairs()
	for _, l := range k.lanes() {
		if l.handler != nil {
			l.handler.Connected(&Endpoint{l})
		}
		l.transport.OnReady(l.progress)
		l.drop()
	}
	if k.Multirail {
		k.workers.Go(k.watchRails)
	}
	k.first.out.control.Or(controlAllCredit)
	k.wakeAll()
}

func (k *link) lanes() []*lane { return *k.all.Load() }

// lanesFor returns the lanes that a transfer joins, unless it has a route.
func (k *link) lanesFor(bulk bool, size int64) []*lane {
	if bulk && size > int64(k.StripeAbove) {
		return k.stripes()
	}
	return k.lanes()[:1]
}

// stripes returns the lanes that this agent's large transfers are striped over.
func (k *link) stripes() []*lane {
	if spread := k.spread.Load(); spread != nil {
		return *spread
	}
	lanes := k.lanes()
	if len(lanes) == 1 {
		return lanes
	}
	return lanes[1:min(len(lanes), 1+int(k.bulkLanes.Load()))]
}

// isShort reports whether a transfer is over so soon that its start and its end count.
func (k *link) isShort(size int64) bool { return size < 32*int64(k.Chunk) }

// chunkFor keeps the chunks of a short transfer small, since the two sides overlap on all but the first
// and the last. A long one has larger chunks, for the sake of the cost of each.
func (k *link) chunkFor(size int64) int64 {
	if k.isShort(size) {
		return int64(k.SmallChunk)
	}
	return int64(k.Chunk)
}

// announce gets a new transfer going. A small one is sent by its starter. A large one is left to a starter that is about to
// wait, or else to the background.
func (k *link) announce(r *Request, routed []*lane, bulk, willWait bool) {
	lanes := routed
	if routed == nil {
		lanes = k.lanesFor(bulk, r.size)
	} else if len(routed) == 0 {
		return
	}
	lead, others := lanes[0], lanes[1:]
	switch {
	case !bulk || (willWait && k.RMA && k.SolicitedWakeups && len(others) == 0):
		lead.flush()
	case k.RMA:
		lead.wake()
	case willWait:
		lead.markPending()
	case k.isShort(r.size) && !r.plan.HasStores():
		lead.sendFirstChunk()
	default:
		lead.wake()
	}
	for _, l := range others {
		l.wake()
	}
}

func (k *link) wakeAll() {
	for _, l := range k.lanes() {
		l.wake()
	}
}

// abandon closes lanes that the other agent may have started to use, and tells it not to wait for a
// redial.
func abandon(raw *transport.Link, lost bool) {
	for _, lane := range raw.Lanes {
		lane.OnReady(func() {})
		if lane.CanSend(0) {
			_ = lane.Send(&transport.Frame{Head: goodbye(lost).Append(nil), Urgent: true})
			lane.Flush()
		}
	}
	raw.Close()
}

// abort asks the peer's supervisor to tear the link down. The first cause stands.
func (k *link) abort(cause error) {
	k.abortOnce.Do(func() {
		k.cause = cause
		close(k.broken)
	})
}

// stopLanes returns once no lane has a poller. Like close, which follows, it needs no help from the peer.
func (k *link) stopLanes() {
	for _, l := range k.lanes() {
		l.stop()
	}
}

// close returns once nothing is running on the link's behalf.
func (k *link) close() {
	for _, l := range k.lanes() {
		l.close()
	}
	if k.stopAccepting != nil {
		k.stopAccepting()
	}
	k.mergeServed()
	k.cancel()
	k.workers.Wait()
	for _, l := range k.lanes() {
		l.responder.closePipes()
	}
	k.repay(k.borrowed.Load())
}

package engine

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A link is one connection's worth of lanes to a peer. A peer has at most one, and may outlive it.
type link struct {
	transport.Traits
	peer    *Peer
	lanes   []*lane
	workers sync.WaitGroup  // the goroutines that call stores for its lanes
	ctx     context.Context // ends when it stops, for the workers that wait on a network
	cancel  context.CancelFunc

	abortOnce sync.Once
	cause     error
	broken    chan struct{}
	dead      bool // its runs have been failed; guarded by the peer's lock
	// doubted says that it is worth replacing. These two are guarded by the peer's lock too.
	doubted        bool
	longestSilence time.Duration // of any lane
	// retired is closed once nothing that came by this link can land any more.
	retired chan struct{}

	courtesy
	writeLease
}

func newLink(p *Peer, r route) *link {
	ports := r.ports
	k := &link{Traits: ports.Traits, peer: p, broken: make(chan struct{}), retired: make(chan struct{})}
	k.ctx, k.cancel = context.WithCancel(context.Background())
	k.startLease(r, p.id.PeerTimeout, p.tick())
	for _, port := range ports.Lanes {
		k.lanes = append(k.lanes, newLane(k, port))
	}
	for i, carrier := range ports.Carriers {
		k.lanes[i].takeCarrier(carrier)
	}
	k.lanes[0].takesSmall, k.lanes[0].tenant = true, p.tenant
	if p.tenant != nil && len(ports.Carriers) > 0 {
		k.lanes[0].freeTags &^= loanTags
	}
	stripes := k.lanesFor(true)
	k.hasSpares = !k.Cards && len(stripes) >= max(runtime.GOMAXPROCS(0), 2)
	for i, l := range stripes {
		l.takesBulk, l.spare = true, k.hasSpares && i > 0
	}
	return k
}

func (k *link) start() {
	for _, l := range k.lanes {
		l.state.Store(driven) // a watcher may call back before Watch returns
		if l.tenant != nil {
			l.tenant.MoveIn((*Line)(l))
		}
		l.port.Watch(l.drive)
		l.drop()
	}
	k.lanes[0].chores.Or(choreGrantAll)
	k.kickAll()
}

func (k *link) lanesFor(bulk bool) []*lane {
	if bulk && len(k.lanes) > 1 {
		return k.lanes[1:]
	}
	return k.lanes[:1]
}

// isShort reports whether a transfer is over so soon that its start and its end count.
func (k *link) isShort(size int64) bool { return size < 32*int64(k.Chunk) }

// chunkFor keeps the chunks of a short transfer small, since the two sides overlap on all but the first
// and the last. A long one has larger chunks, for the sake of the cost of each.
func (k *link) chunkFor(size int64) int64 {
	switch {
	case !k.isShort(size):
		return int64(k.Chunk)
	case k.Overlap == 0 || size < 2*int64(k.Overlap):
		return int64(k.MinChunk)
	}
	return min(max(size/4&^(int64(k.Overlap)-1), int64(k.Overlap)), int64(k.MinChunk))
}

// announce gets a new run going. A small one is sent by its starter. A large one is left to a starter that is about to
// wait, or else to the background.
func (k *link) announce(r *Request, bulk, willWait bool) {
	lanes := k.lanesFor(bulk)
	lead, others := lanes[0], lanes[1:]
	switch {
	case !bulk || (willWait && k.Cards && k.Selective && len(others) == 0):
		lead.visit()
	case k.Cards:
		lead.kick()
	case willWait:
		lead.poke()
	case k.isShort(r.size) && !r.hasStores():
		lead.launch()
	default:
		lead.kick()
	}
	for _, l := range others {
		l.kick()
	}
}

func (k *link) kickAll() {
	for _, l := range k.lanes {
		l.kick()
	}
}

// abandon closes lanes that the other agent may have started to use, and tells it not to wait for a
// redial.
func abandon(ports *transport.Link, lost bool) {
	for _, port := range ports.Lanes {
		port.Watch(func() {})
		if port.CanSend(0) {
			_ = port.Send(&transport.Frame{Head: goodbye(lost).Append(nil), Urgent: true})
			port.Flush()
		}
	}
	ports.Close()
}

// abort asks the peer's supervisor to retire the link. The first cause stands.
func (k *link) abort(cause error) {
	k.abortOnce.Do(func() {
		k.cause = cause
		close(k.broken)
	})
}

// halt returns once no lane is driven. Like close, which follows, it needs no help from the peer.
func (k *link) halt() {
	for _, l := range k.lanes {
		l.stop()
	}
}

// close returns once nothing is running on the link's behalf.
func (k *link) close() {
	for _, l := range k.lanes {
		l.port.Close()
		l.body.unstage()
		if l.carrier != nil {
			l.audit.Stop()
			l.unload(l.carried)
		}
	}
	for channel := range uint8(wire.Channels) {
		k.lanes[0].forgetNote(channel)
		k.lanes[0].inbox(channel).revoke(&k.peer.accounts[channel])
	}
	k.handInServed()
	k.cancel()
	k.workers.Wait()
}

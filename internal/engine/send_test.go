package engine

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/transport/tcp"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// These tests are of the hand-overs between a transfer and its lanes. Heartbeats would wake a lane that one had missed,
// so the agents have none.

// quietPeer returns a peer over several TCP lanes, and a way to open a share of its owner's.
func quietPeer(t *testing.T) (initiator, owner *Agent, p *Peer, open func(*Region) *list.List) {
	initiator, owner = newAgentWithTimeout(t, time.Hour), newAgentWithTimeout(t, time.Hour)
	p = Must(initiator.Connect(t.Context(), owner.Ticket()))
	return initiator, owner, p, func(r *Region) *list.List {
		share := Must(owner.Share(list.Range(r.Region, 0, r.Size), ShareOptions{Readable: true, Writable: true}))
		return list.Range(Must(p.Open(t.Context(), share.Name())).Region, 0, r.Size)
	}
}

// A slowWriter says when a write has come, and finishes it once goOn is closed.
type slowWriter struct {
	*sliceStore
	writing, goOn chan struct{}
}

func (s slowWriter) WriteAt(p []byte, _ int64) (int, error) {
	close(s.writing)
	<-s.goOn
	return len(p), nil
}

func TestLiftingTheFenceWakesTheOtherLanes(t *testing.T) {
	initiator, owner, _, open := quietPeer(t)
	slow := slowWriter{&sliceStore{content: make([]byte, 8)}, make(chan struct{}), make(chan struct{})}
	goOn, src := sync.OnceFunc(func() { close(slow.goOn) }), initiator.listOf(make([]byte, 8))
	defer goOn()
	abandoned, later := Must(initiator.Prepare(open(Must(owner.Attach(slow))), src)), Must(initiator.Prepare(open(Must(owner.Alloc(8))), src))
	Check(t, abandoned.Start(t.Context(), nil)) // on a bulk lane, since it is to a store
	Await(t, slow.writing, "the store to be called")
	abandoned.Close()
	Check(t, later.Start(t.Context(), nil))
	WantPending(t, later.Done(), "a write behind the fence")
	goOn()
	Await(t, later.Done(), "the later write")
	Check(t, later.Wait())
}

func TestANotificationGoesOnceTheOneBeforeItHasFailed(t *testing.T) {
	_, _, p, _ := quietPeer(t)
	ahead := p.newRequest(kindNotify)
	defer ahead.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	Check(t, ahead.StartAfter(ctx, closedGate{}, []byte("ahead")))
	behind := Must(p.StartNotify(t.Context(), ApplicationChannel, nil))
	WantPending(t, behind.Done(), "a notification behind another")
	cancel() // a Close would poll the lane itself
	Await(t, behind.Done(), "the notification")
	Check(t, behind.Wait())
}

func TestATransferLeavesTheQueueOfALaneThatNeverLookedAtIt(t *testing.T) {
	const size = 32 << 20
	initiator, owner, p, open := quietPeer(t)
	read, idle := Must(initiator.Prepare(initiator.listOf(make([]byte, size)), open(Must(owner.Alloc(size))))), withBulkLanes(t, p).currentLink().lanes()[2]
	Eventually(t, "the lane", idle.take)
	defer idle.leave()
	Check(t, read.perform(Context(t), 0, nil))
	if !idle.queue.isEmpty() {
		t.Fatal("the transfer has ended, and is still queued")
	}
}

func TestATransferThatHasBeenAnsweredOutlivesItsPeer(t *testing.T) {
	initiator, owner, p, open := quietPeer(t)
	r := Must(initiator.Prepare(initiator.listOf(make([]byte, 8)), open(Must(owner.Alloc(8)))))
	gate := make(chan struct{})
	r.plan.Kind, r.mover = plan.IPC, moverFunc(func() error { <-gate; return nil })
	Check(t, r.Start(Context(t), nil))
	r.mu.Lock()
	r.refs++ // as a lane's poller would, that is slow to drop it
	r.mu.Unlock()
	close(gate)
	Eventually(t, "the transfer to be answered", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return !r.needsPeer()
	})
	p.end(errGoodbye)
	r.unref(nil)
	Check(t, r.Wait())
}

type moverFunc func() error

func (f moverFunc) Move(context.Context, plan.Transfer) error { return f() }

type oneLane struct{ tcp.Transport }

func (oneLane) MaxLanes(int) int { return 1 }

func TestAFallbackAfterANewLinkIsSent(t *testing.T) {
	const size = 8 << 20
	only := func(c *Config) { c.PeerTimeout, c.Transports = time.Hour, []transport.Transport{oneLane{}} }
	owner, initiator := newAgentWith(t, only), newAgentWith(t, only)
	p := Must(initiator.Connect(t.Context(), owner.Ticket()))
	share := Must(owner.Share(list.Range(Must(owner.Alloc(size)).Region, 0, size), ShareOptions{Readable: true}))
	r := Must(initiator.Prepare(initiator.listOf(make([]byte, size)), list.Range(Must(p.Open(t.Context(), share.Name())).Region, 0, size)))
	r.plan.Kind, r.background = plan.IPC, initiator.tasks.Release // so that Wait does the work
	r.mover = moverFunc(func() error {
		old := p.currentLink()
		old.abort(errReplaced)
		<-old.tornDown
		Must(p.Open(t.Context(), share.Name())) // as the layout would be read
		time.Sleep(Pause)                       // until the new link's lanes sleep
		return wire.ErrUnmapped
	})
	Check(t, r.Start(Context(t), nil))
	Check(t, r.Wait())
}

// A watchedTCP calls onStart as a dialed link's first lane starts, and counts the reads of lanes that have not.
type watchedTCP struct {
	tcp.Transport
	onStart *atomic.Pointer[func()]
	early   *atomic.Int32
}

type watchedLane struct {
	transport.Lane
	watchedTCP
	first   bool
	started atomic.Bool
}

func (w watchedTCP) Link(conn net.Conn) *transport.Link {
	link := w.Transport.Link(conn)
	link.Lanes[0] = &watchedLane{Lane: link.Lanes[0], watchedTCP: w, first: true}
	return link
}

func (w watchedTCP) Lane(conn net.Conn) transport.Lane {
	return &watchedLane{Lane: w.Transport.Lane(conn), watchedTCP: w}
}

func (l *watchedLane) OnReady(f func()) {
	if call := l.onStart.Load(); call != nil && l.first {
		(*call)()
	}
	l.started.Store(true)
	l.Lane.OnReady(f)
}

func (l *watchedLane) Next() ([]byte, int, error) {
	if !l.started.Load() {
		l.early.Add(1)
	}
	return l.Lane.Next()
}

func TestNobodyPollsALaneBeforeItHasStarted(t *testing.T) {
	const size = 1 << 20
	over := watchedTCP{onStart: new(atomic.Pointer[func()]), early: new(atomic.Int32)}
	owner, initiator := newAgent(t), newAgentWith(t, func(c *Config) { c.Transports = []transport.Transport{over} })
	p := Must(initiator.Connect(t.Context(), owner.Ticket()))
	share := Must(owner.Share(list.Range(Must(owner.Alloc(size)).Region, 0, size), ShareOptions{Readable: true}))
	remote, local := Must(p.Open(t.Context(), share.Name())).Region, Must(initiator.Alloc(size)).Region
	read := Must(initiator.Prepare(list.Strided(local, 0, size, 0, 1<<24), list.Strided(remote, 0, size, 0, 1<<24)))
	defer read.Close()
	Check(t, read.Start(t.Context(), nil))
	polled := make(chan struct{}, 1)
	over.onStart.Store(new(func() { _, _ = read.Poll(); polled <- struct{}{} }))
	p.currentLink().abort(errReplaced)
	Await(t, polled, "the next link")
	if n := over.early.Load(); n > 0 {
		t.Fatalf("lanes were read %d times before they had started", n)
	}
}

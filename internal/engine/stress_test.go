package engine

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/transport/tcp"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	stressTime    = 400 * time.Millisecond
	stressWorkers = 6
	// A round's number is the byte that it writes, so there are fewer rounds than values. The rest is poison.
	stressRounds, stressPoison = 254, 255
)

var stressSizes = [...]int{1, 4 << 10, 100 << 10, 1100 << 10}

// Workers copy in rounds, and all stop after each. With no heartbeat and no later traffic, a lost wake-up is then a hang.
func TestRandomTransfersKeepTheGuarantees(t *testing.T) {
	onRealTransports(t, func(t *testing.T, over transport.Transport) {
		for began := time.Now(); time.Since(began) < stressTime && !t.Failed(); {
			stress(t, over, false, began.Add(stressTime))
		}
	})
}

// shortChunks is TCP on which a transfer soon has all that the reserved slots allow it.
type shortChunks struct{ tcp.Transport }

func (s shortChunks) Link(conn net.Conn) *transport.Link {
	link := s.Transport.Link(conn)
	link.SmallChunk, link.Chunk, link.MaxInFlight = 64<<10, 64<<10, 128<<10
	return link
}

func TestRandomTransfersKeepTheGuaranteesInUnreservedSlots(t *testing.T) {
	for began := time.Now(); time.Since(began) < stressTime && !t.Failed(); {
		stress(t, shortChunks{}, true, began.Add(stressTime))
	}
}

// If wide is set the windows are kept open, and the budget is so small that chunks are refused.
func stress(t *testing.T, over transport.Transport, wide bool, until time.Time) {
	budget := DefaultLimits.Budget
	if wide {
		budget = 2 * bufferCost
	}
	configure := func(c *Config) {
		c.PeerTimeout, c.Transports, c.Limits.Budget = time.Hour, append([]transport.Transport{over}, c.Transports...), budget
	}
	owner, initiator := newAgentWith(t, configure), newAgentWith(t, configure)
	p := Must(initiator.Connect(Context(t), owner.Ticket()))
	var workers []*stressWorker
	for id := range stressWorkers {
		workers = append(workers, newStressWorker(t, id, owner, p, wide))
	}
	for round, last := 1, false; !last && !t.Failed(); round++ {
		last = round == stressRounds || time.Now().After(until)
		var group sync.WaitGroup // half of the rounds have only one worker, whom nobody else's traffic wakes
		for _, i := range rand.Perm(stressWorkers)[:max(1, rand.N(2*stressWorkers)+1-stressWorkers)] {
			group.Go(func() {
				if err := workers[i].round(Context(t), byte(round)); err != nil && (!last || p.Err() == nil) {
					t.Errorf("worker %d, round %d: %v", i, round, err)
				}
			})
		}
		if last {
			time.Sleep(rand.N(time.Millisecond))
			p.lose(errGivenUp)
		}
		Check(t, Await(t, Begin(func() error { group.Wait(); return nil }), "the round"))
		if !last && (round%8 == 0 || round == 1) {
			Eventually(t, "the lanes to hold nothing", p.holdsNothing)
			Eventually(t, "both budgets to be whole", func() bool { return owner.budget.Load() == budget && initiator.budget.Load() == budget })
		}
		if !last {
			Eventually(t, "the reads' notifications", func() bool { return p.orphans.Load() == 0 })
			if p.Path() == "shm" {
				_, _ = p.Open(Context(t), wire.ProbeName) // whose reply follows them
			}
		}
		for owner.unread() > 0 { // only now, so that no credit comes back to wake a lane during a round
			n := Must(owner.NextNotification(Context(t), ApplicationChannel))
			Check(t, workers[n.Data[0]].receive(n.Data))
		}
		for _, w := range workers {
			if w.received < w.acknowledged || (!last && w.received < w.promised) {
				t.Fatalf("worker %d: notification %d succeeded, but the latest to arrive is %d", w.id, max(w.acknowledged, w.promised), w.received)
			}
		}
	}
}

func abortLink(p *Peer) {
	if k := p.currentLink(); k != nil {
		k.abort(errors.New("the test has aborted it"))
	}
}

// widen stands for earlier traffic at a high rate.
func widen(p *Peer) {
	if k := p.currentLink(); k != nil {
		for _, l := range k.lanes() {
			l.queue.mu.Lock()
			l.queue.window.size = maxWindow
			l.queue.mu.Unlock()
		}
	}
}

func yieldAWhile() {
	for range rand.N(1 << rand.N(8)) {
		runtime.Gosched()
	}
}

// holdsNothing reports whether every transfer has left the peer's queues, slots and counts.
func (p *Peer) holdsNothing() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.link == nil {
		return false
	}
	idle := p.active.First() == nil && p.sleepers.Load() == 0 && p.fence.abandoned.Load() == 0 && p.link.busyLanes.Load() == 0
	for i := range p.notifications {
		idle = idle && p.notifications[i].First() == nil
	}
	for _, l := range p.link.lanes() {
		q := &l.queue
		q.mu.Lock()
		idle = idle && q.inFlight == 0 && q.window.inFlight == 0 && q.freeSlots == allSlots && q.bulkBytes == 0 && q.stagedChunks == 0 && q.small.isEmpty() && q.bulk.isEmpty()
		q.mu.Unlock()
	}
	return idle
}

// A stressWorker has a share of its own, and a write and a read of each size that it starts again and again.
type stressWorker struct {
	id            int
	peer          *Peer
	ends          []*Peer // at which it may abort the link
	mayAbort      bool    // once in a round, so that no transfer meets MaxBreaks
	wide          bool
	memory, owned []byte
	local, remote *Region
	requests      [len(stressSizes)][2]*Request

	// These are serial numbers of notifications.
	sent, acknowledged, received uint32
	promised                     uint32 // by a read, so that it arrives unless the peer is lost
}

func newStressWorker(t *testing.T, id int, owner *Agent, p *Peer, wide bool) *stressWorker {
	size := stressSizes[len(stressSizes)-1]
	owned := Must(owner.Alloc(int64(size)))
	shared := owned
	if wide && id < stressWorkers*2/3 {
		shared = Must(owner.Attach(&sliceStore{content: owned.Bytes()}))
		t.Cleanup(func() { _ = shared.Close() }) // before the memory under it goes
	}
	share := Must(owner.Share(list.Range(shared.Region, 0, int64(size)), ShareOptions{Readable: true, Writable: true}))
	w := &stressWorker{id: id, peer: p, wide: wide, memory: make([]byte, size), owned: owned.Bytes(), remote: Must(p.Open(Context(t), share.Name()))}
	if p.currentLink().Resumable {
		w.ends = []*Peer{p, owner.Peers()[0]}
	}
	if id%3 == 0 {
		w.local = Must(p.agent.Attach(&sliceStore{content: w.memory}))
	} else {
		w.local = Must(p.agent.Register(w.memory))
	}
	return w
}

// round writes until that succeeds, and reads the bytes back. A write that is meant to fail goes first with other bytes.
func (w *stressWorker) round(ctx context.Context, value byte) error {
	w.mayAbort = w.ends != nil
	class := rand.N(len(stressSizes))
	size := stressSizes[class]
	if rand.N(2) == 0 {
		failing := rand.N(len(stressSizes))
		if err := w.transfer(ctx, failing, kindWrite, value-1, true); err != nil {
			return err
		}
	}
	if err := w.transfer(ctx, class, kindWrite, value, false); err != nil {
		return err
	}
	if rand.N(2) == 0 {
		if err := w.transfer(ctx, rand.N(len(stressSizes)), kindRead, stressPoison, true); err != nil {
			return err
		}
	}
	if err := w.transfer(ctx, class, kindRead, stressPoison, false); err != nil {
		return err
	}
	if n := bytes.Count(w.memory[:size], []byte{value}); n != size {
		return fmt.Errorf("%d of %d bytes read back wrong", size-n, size)
	}
	return nil
}

// transfer fills the local memory first, so the race detector sees any use of it by the transfer before.
func (w *stressWorker) transfer(ctx context.Context, class int, k kind, fill byte, disturbed bool) (err error) {
	size, request := stressSizes[class], &w.requests[class][k-kindWrite]
	w.memory[0] = fill
	for n := 1; n < size; n *= 2 {
		copy(w.memory[n:size], w.memory[:n])
	}
	if *request == nil {
		dst, src := list.Range(w.remote.Region, 0, int64(size)), list.Range(w.local.Region, 0, int64(size))
		if k == kindRead {
			dst, src = src, dst
		}
		*request, err = w.peer.agent.Prepare(dst, src)
		if err != nil {
			return err
		}
	}
	r := *request
	if w.wide {
		widen(w.peer)
	}
	var gate Gate
	if rand.N(4) == 0 {
		gate = yieldingGate{}
	}
	var notification []byte
	if rand.N(2) == 0 {
		notification = w.nextNotification()
	}
	serial, willWait := w.sent, rand.N(3) == 0
	own, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := r.start(own, gate, ApplicationChannel, notification, willWait); err != nil {
		return err
	}

	var others sync.WaitGroup
	var followErr error
	if rand.N(4) == 0 {
		message := w.nextNotification()
		others.Go(func() { followErr = w.peer.Notify(ctx, ApplicationChannel, message) })
	}
	if w.mayAbort && rand.N(8) == 0 {
		w.mayAbort = false
		others.Go(func() { yieldAWhile(); abortLink(w.ends[rand.N(2)]) })
	}
	stop := cancel
	if disturbed && rand.N(3) == 0 {
		stop, *request = r.Close, nil
	}
	if disturbed {
		others.Go(func() { yieldAWhile(); stop() })
	}
	switch how := rand.N(3); {
	case willWait:
	case how == 0:
		<-r.Done()
	case how == 1:
		for done := false; !done; time.Sleep(time.Microsecond) {
			done, _ = r.Poll()
		}
	}
	err = r.Wait()
	if k == kindWrite && err == nil && (w.owned[0] != fill || w.owned[size-1] != fill) {
		err = errors.New("a write has succeeded before its bytes are in place")
	}
	if k == kindWrite {
		w.memory[0], w.memory[size-1] = stressPoison, stressPoison
	}
	others.Wait()

	switch stats := r.Stats(); {
	case err == nil && stats.Bytes != int64(size), stats.Bytes > int64(size):
		return fmt.Errorf("%v: the stats count %d bytes of %d", r, stats.Bytes, size)
	case err == nil && notification != nil && k == kindRead:
		w.promised = serial
	case err == nil && notification != nil:
		w.acknowledged = serial
	case disturbed && (errors.Is(err, context.Canceled) || errors.Is(err, errs.ErrClosed)):
		err = nil
	}
	if followErr == nil && w.sent > serial {
		w.acknowledged = w.sent
	}
	return errors.Join(err, followErr)
}

func (w *stressWorker) nextNotification() []byte {
	w.sent++
	return binary.BigEndian.AppendUint32([]byte{byte(w.id)}, w.sent)
}

func (w *stressWorker) receive(notification []byte) error {
	serial := binary.BigEndian.Uint32(notification[1:])
	if serial <= w.received {
		return fmt.Errorf("worker %d: notification %d has come after %d", w.id, serial, w.received)
	}
	w.received = serial
	return nil
}

type yieldingGate struct{}

func (yieldingGate) Mark() func(context.Context) error {
	return func(ctx context.Context) error {
		yieldAWhile()
		return ctx.Err()
	}
}

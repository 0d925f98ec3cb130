package rails

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var errHungUp = errors.New("the peer has exited, or has closed the link")

// A link is the lanes to one peer, and the TCP connection on which they are set up. That control connection also shows
// at once that the peer has died or has closed the link, which a NIC finds out only by sending, and slowly.
type link struct {
	*opened
	conn    net.Conn
	dialing bool

	// These are fixed once the inventories have been exchanged.
	theirs       inventory
	here, there  []netip.Prefix
	rails        []pair
	agentRails   []transport.Pair
	bulk, hasRMA bool
	lanesPerPair int

	ctx       context.Context // ends with the control connection
	hangUp    context.CancelCauseFunc
	refs      atomic.Int32 // one for each lane and each set-up. The last closes the connection
	control   sync.WaitGroup
	outbox    chan message
	statusDue chan struct{}
	// asking and asked are for the next status. answers counts the peer's.
	asking, asked atomic.Bool
	answers       atomic.Uint32
	rousing       atomic.Uint64 // the peer's NICs, for the next status
	askedAt       atomic.Int64  // the time of the oldest question that has no answer, or zero

	growing     context.Context // ends once no more lanes are wanted
	stopGrowing context.CancelFunc
	active      guard.Guard // held for a lane that the peer may be using before the engine has it, and for calls to the engine
	stopOnce    sync.Once
	closeBy     time.Time     // when lanes stop waiting for their last frames to leave. They close one after another
	chosen      chan laneID   // the dialer's first lane
	settled     chan struct{} // a lane's set-up has ended

	mu                  sync.Mutex
	downHere, downThere wire.RailSet
	slots               map[laneID]*slot
	failures            map[pair]failure
	lanes               map[*lane]struct{} // from their making to their closing
	first               *lane
	unclaimed           []*lane // they work, and the engine has yet to take them
	lackedQueue         error   // why a pair has fewer lanes than it should
	revoked             bool    // ResetQueues has been called
	add                 func(transport.Lane, transport.RMAQueue) bool
	changed             func()
}

// A message follows the inventories on the control connection. It has one of these.
type message struct {
	Step   *step   `json:"step,omitempty"`
	First  *laneID `json:"first,omitempty"`
	Status *status `json:"status,omitempty"`
}

// A status is sent when a port changes, to rouse lanes, and to ask or show that a process is running.
type status struct {
	Down    wire.RailSet `json:"down,omitempty"`
	Rouses  wire.RailSet `json:"rouses,omitempty"` // of the receiver's NICs
	Asks    bool         `json:"asks,omitempty"`
	Answers bool         `json:"answers,omitempty"`
}

// newLink returns a link with one reference.
func (t *opened) newLink(conn net.Conn, dialing bool) (*link, error) {
	if !t.users.Acquire() {
		return nil, errors.Join(errClosed, conn.Close())
	}
	k := &link{
		opened: t, conn: conn, dialing: dialing, outbox: make(chan message, 16), statusDue: make(chan struct{}, 1),
		chosen: make(chan laneID, 1), settled: make(chan struct{}, 1), slots: make(map[laneID]*slot), lanes: make(map[*lane]struct{}),
	}
	k.ctx, k.hangUp = context.WithCancelCause(context.Background())
	k.growing, k.stopGrowing = context.WithCancel(k.ctx)
	k.ref()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.links[k], k.downHere = struct{}{}, t.down
	return k, nil
}

func (k *link) ref() { k.refs.Add(1) }

func (k *link) unref() {
	if k.refs.Add(-1) > 0 {
		return
	}
	k.disconnect(errHungUp)
	k.control.Wait()
	k.opened.mu.Lock()
	delete(k.links, k)
	k.opened.mu.Unlock()
	k.users.Release()
}

// disconnect fails the link, at both ends. Only the first lane reports it, after the frames that it has, since another
// could overtake the peer's goodbye.
func (k *link) disconnect(cause error) {
	k.hangUp(cause)
	_ = k.conn.Close()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.first != nil {
		k.first.interrupt(context.Cause(k.ctx))
	}
}

// stop returns once the only lanes that the peer can use are those that the engine has, and no more will come. A set-up that
// is still connecting its queues is not waited for, since that takes a second or more on a dead rail.
func (k *link) stop() {
	k.stopOnce.Do(func() {
		k.stopGrowing()
		k.active.Close()
		k.mu.Lock()
		unclaimed := k.unclaimed
		k.unclaimed = nil
		k.mu.Unlock()
		for _, l := range unclaimed {
			l.discard()
		}
	})
}

// end is stop for a link that is closing.
func (k *link) end() {
	k.stop()
	k.mu.Lock()
	failures := maps.Clone(k.failures)
	k.mu.Unlock()
	k.remember(k.theirs.ID, failures)
}

func (k *link) startControl() {
	k.control.Go(func() { k.disconnect(k.read()) })
	k.control.Go(k.write)
}

func (k *link) read() error {
	for {
		m, err := wire.Receive[message](k.conn)
		switch {
		case isViolation(err):
		case err != nil:
			err = errHungUp
		case m.Step != nil:
			err = k.receiveStep(*m.Step)
		case m.Status != nil:
			k.receiveStatus(*m.Status)
		case m.First != nil && !k.dialing && len(k.chosen) == 0:
			k.chosen <- m.First.flipped()
		default:
			err = wire.Violation("an unexpected message on a link's control connection")
		}
		if err != nil {
			return err
		}
	}
}

func (k *link) receiveStatus(s status) {
	k.setPorts(&k.downThere, s.Down)
	if s.Rouses != 0 {
		k.rouse(s.Rouses)
	}
	if s.Answers {
		k.answers.Add(1)
		k.askedAt.Store(0)
	}
	if s.Asks {
		k.asked.Store(true)
		signal(k.statusDue)
	}
}

// ask has the peer answer, if its process is running.
func (k *link) ask() {
	k.askedAt.CompareAndSwap(0, int64(clock.Now()))
	k.asking.Store(true)
	signal(k.statusDue)
}

// write leaves it to read to report a connection that has failed.
func (k *link) write() {
	for {
		var m message
		select {
		case m = <-k.outbox:
		case <-k.statusDue:
			k.mu.Lock()
			m.Status = &status{k.downHere, wire.RailSet(k.rousing.Swap(0)), k.asking.Swap(false), k.asked.Swap(false)}
			k.mu.Unlock()
		case <-k.ctx.Done():
			return
		}
		_ = wire.Send(k.conn, m)
	}
}

func (k *link) send(m message) error {
	select {
	case k.outbox <- m:
		return nil
	case <-k.growing.Done():
		return errHungUp
	}
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

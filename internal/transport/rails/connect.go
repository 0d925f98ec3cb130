package rails

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file sets one lane up. The two ends do the same, and either may begin: a step for a lane that is not being set up
// starts the receiver's half. Each step is sent by both, and both stop after one that either has failed. So they agree on
// the outcome, and set-ups that cross become one.

const (
	// probeTimeout bounds the wait for a rail's first write.
	probeTimeout = 5 * time.Second
	// maxLanes bounds the queues and the memory that a peer can make one link take.
	maxLanes = 256
)

func noProbe(waited time.Duration) error {
	return fmt.Errorf("the peer's NIC sent nothing in %v (check the routes, and on RoCE the switches' MTU)", waited)
}

// A laneID is a pair as its sender sees it, and which of that pair's lanes.
type laneID struct {
	Here  int `json:"here"`
	There int `json:"there"`
	Queue int `json:"queue,omitempty"`
}

func (id laneID) pair() pair      { return pair{id.Here, id.There} }
func (id laneID) flipped() laneID { return laneID{id.There, id.Here, id.Queue} }
func (p pair) firstLane() laneID  { return laneID{Here: p.here, There: p.there} }

// The steps, in order.
const (
	stepAddress = iota
	stepConnected
	stepProbed
)

type step struct {
	Lane    laneID       `json:"lane"`
	Number  int          `json:"number"`
	Status  wire.Status  `json:"status,omitempty"`
	Detail  string       `json:"detail,omitempty"`
	Address laneAddress  `json:"address,omitzero"`
	Vouched laneVouchers `json:"vouched,omitzero"`
	// Revoked says that the sender has reset the link's other RMA queues to revoke a key.
	Revoked bool `json:"revoked,omitempty"`
}

type laneAddress struct {
	Queue    []byte `json:"queue"`
	RingKey  []byte `json:"ring_key"`
	RMAQueue []byte `json:"rma_queue,omitempty"`
}

// laneVouchers are those of queues that are a [nic.Voucher].
type laneVouchers struct {
	Queue    []byte `json:"queue,omitempty"`
	RMAQueue []byte `json:"rma_queue,omitempty"`
}

// A slot is the state of one laneID. The link's lock guards it.
type slot struct {
	inbox        chan step
	lane         *lane // that is being set up
	running      bool
	made         bool          // the lane works
	claimed      bool          // and the engine has it
	pendingUntil time.Duration // when transfers stop waiting for it
	timerSet     bool          // for its next probe
}

func (k *link) slot(id laneID) *slot {
	s := k.slots[id]
	if s == nil {
		s = &slot{inbox: make(chan step, 2)} // the peer can be one step ahead
		k.slots[id] = s
	}
	return s
}

func (k *link) receiveStep(theirs step) error {
	id := theirs.Lane.flipped()
	if !k.has(id.pair()) || id.Queue < 0 || id.Queue >= k.lanesPerPair {
		return wire.Violation("lane %d between NICs %d and %d", id.Queue, id.Here, id.There)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	s := k.slot(id)
	if k.growing.Err() != nil {
		return nil
	} else if s.made || len(s.inbox) == cap(s.inbox) {
		return wire.Violation("step %d of a lane's set-up is out of order", theirs.Number)
	}
	if theirs.Number == stepProbed && theirs.Status != wire.StatusOK && s.lane != nil { // so this end's probe need not time out
		s.lane.interrupt(wire.ParseFailure(theirs.Status, theirs.Detail))
	}
	s.inbox <- theirs
	k.begin(id)
	return nil
}

// begin sets a lane up in the background, unless that is done or under way. The caller holds mu.
func (k *link) begin(id laneID) {
	s := k.slot(id)
	if s.running || s.made || k.growing.Err() != nil {
		return
	}
	s.running = true
	k.allowTime(id, s)
	k.ref()
	go func() {
		defer k.unref()
		c := connection{link: k, id: id, inbox: s.inbox}
		err := c.run()
		if err != nil && c.lane != nil {
			c.lane.discard()
		}
		k.settle(id, c.lane, err)
		if c.isActive {
			k.handOver()
			k.active.Release()
		}
	}()
}

// A connection is one end's half of one lane's set-up.
type connection struct {
	*link
	id       laneID
	inbox    <-chan step
	lane     *lane
	isActive bool // it holds the link's guard
}

func (c *connection) run() error {
	mine, err := c.open()
	theirs, err := c.exchange(step{Number: stepAddress, Address: mine}, err)
	if err != nil {
		return err
	}
	l := c.lane
	vouched, err := l.connect(theirs.Address)
	c.isActive = c.active.Acquire()
	if !c.isActive {
		return errHungUp
	}
	c.mu.Lock()
	l.connected = err == nil
	revoked := c.revoked
	c.mu.Unlock()
	theirs, err = c.exchange(step{Number: stepConnected, Vouched: vouched}, err)
	if err != nil {
		return err
	}
	l.fail(l.admit(theirs.Vouched)) // which the next step reports

	probe, cancel := context.WithTimeoutCause(c.growing, probeTimeout, noProbe(probeTimeout))
	defer cancel()
	l.rx.creditPending, l.probing = true, true // for no units. It shows the peer that the rail works
	outcome := l.progressUntil(probe, func() bool { return l.tx.gotCredit })

	// The peer's first credit may need this side to go on polling.
	exchanged, done := context.WithCancel(context.Background())
	go func() {
		defer done()
		theirs, err = c.exchange(step{Number: stepProbed, Revoked: revoked}, outcome)
	}()
	_ = l.progressUntil(exchanged, func() bool { return false })
	<-exchanged.Done()
	if err == nil && theirs.Revoked && l.rma != nil {
		l.rma.doubtKeys() // the news may still be on its way by another lane
	}
	return err
}

func (c *connection) open() (mine laneAddress, err error) {
	p := c.id.pair()
	c.lane = c.newLane(p)
	c.mu.Lock()
	c.lanes[c.lane], c.slot(c.id).lane = struct{}{}, c.lane
	err = c.portError(p)
	if len(c.lanes) > maxLanes {
		err = errs.New(errs.ErrLimit, "the link has %d lanes", maxLanes)
	}
	c.mu.Unlock()
	if err != nil {
		return mine, err
	}
	return c.lane.open()
}

// exchange sends a step, or this end's failure in its place, and receives the peer's.
func (c *connection) exchange(mine step, failure error) (theirs step, err error) {
	mine.Lane = c.id
	if failure != nil {
		mine.Status, mine.Detail = wire.EncodeFailure(failure)
	}
	if err := c.send(message{Step: &mine}); err != nil {
		return theirs, err
	}
	select {
	case theirs = <-c.inbox:
	case <-c.growing.Done():
		return theirs, errHungUp
	}
	switch {
	case theirs.Number != mine.Number:
		err = wire.Violation("step %d of a lane's set-up came in place of step %d", theirs.Number, mine.Number)
		c.disconnect(err)
	case theirs.Status != wire.StatusOK:
		err = wire.ParseFailure(theirs.Status, theirs.Detail)
	}
	return theirs, cmp.Or(failure, err)
}

// settle records how a lane's set-up has ended.
func (k *link) settle(id laneID, l *lane, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	s, p := k.slots[id], id.pair()
	s.running, s.made, s.lane = false, err == nil, nil
	f, failedBefore := k.failures[p]
	switch {
	case err == nil:
		l.slot, k.unclaimed = s, append(k.unclaimed, l)
		if failedBefore {
			k.failures[p] = failure{count: f.count}
		}
		for queue := 1; queue < k.lanesPerPair && id.Queue == 0 && k.dialing; queue++ {
			k.begin(laneID{id.Here, id.There, queue})
		}
	case k.growing.Err() != nil:
	case id.Queue > 0:
		k.lackedQueue = k.about(p, fmt.Errorf("a further queue: %w", err))
	case k.portError(p) == nil:
		k.failures[p] = f.again(k.about(p, err))
	}
	if err != nil && len(s.inbox) > 0 { // the peer has begun again
		k.begin(id)
	}
	signal(k.settled)
	if err != nil {
		k.notify()
	}
}

func isViolation(err error) bool { return errors.Is(err, errs.ErrProtocol) && !wire.IsRefusal(err) }

func (l *lane) connect(theirs laneAddress) (mine laneVouchers, err error) {
	if err := l.queue.Connect(theirs.Queue); err != nil {
		return mine, err
	}
	if err := l.tx.ring.importOn(l.queue, theirs.RingKey); err != nil {
		return mine, err
	}
	mine.Queue = nic.Vouch(l.queue)
	q := l.rma
	if q == nil {
		return mine, nil
	}
	q.packedRing, q.flushInto = theirs.RingKey, l.tx.scratch()
	q.connected, q.ready = true, true
	err = q.connect(theirs.RMAQueue)
	mine.RMAQueue = nic.Vouch(q.queue)
	return mine, err
}

func (l *lane) admit(theirs laneVouchers) error {
	err := nic.Admit(l.queue, theirs.Queue)
	if q := l.rma; err == nil && q != nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.number == 0 { // or else a revocation has reset it meanwhile
			err = nic.Admit(q.queue, theirs.RMAQueue)
		}
	}
	return err
}

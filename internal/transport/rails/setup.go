package rails

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// These bound the wait for a rail's first write, however long the set-up may take.
const minProbe, maxProbe = time.Second, 10 * time.Second

// The messages of a set-up. Both agents send each, or a refusal in its place.
type (
	inventory struct {
		Devices   int  `json:"devices"`
		BulkLanes bool `json:"striped,omitempty"`
	}
	laneAddress struct {
		Queue    []byte `json:"queue"`
		RingKey  []byte `json:"ring_key"`
		RMAQueue []byte `json:"rma_queue,omitempty"`
		Rail     int    `json:"rail,omitempty"`
	}
)

// A setup is one agent's half of making a link. The two halves are alike.
type setup struct {
	*opened
	ctx       context.Context
	keepalive *keepaliveConn
	lost      error // of the connection, after which nothing more can be agreed
}

func (t *opened) link(ctx context.Context, conn net.Conn, bulkLanes bool) (*transport.Link, error) {
	if !t.users.Acquire() {
		return nil, errors.Join(errClosed, conn.Close())
	}
	s := &setup{opened: t, ctx: ctx, keepalive: &keepaliveConn{conn: conn, onClose: t.users.Release}}
	s.keepalive.ref()
	defer s.keepalive.unref()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	lanes, missing := s.makeLanes(bulkLanes)
	if !stop() {
		s.lost = ctx.Err()
	}

	link := &transport.Link{MissingRails: missing, Attributes: transport.Attributes{
		Path: t.name, SmallChunk: maxChunk / 2, Chunk: maxChunk, MaxInFlight: 4 << 20, Resumable: true, RMA: true,
	}}
	for _, l := range lanes {
		link.Lanes = append(link.Lanes, l)
		if l.rma != nil {
			link.RMAQueues = append(link.RMAQueues, l.rma)
		}
	}
	if s.lost == nil && len(link.RMAQueues)%max(len(lanes), 1) != 0 {
		s.lost = wire.Violation("only some lanes have RMA queues")
	}
	if s.lost != nil || len(lanes) == 0 {
		link.Close()
		return nil, cmp.Or(s.lost, missing)
	}
	s.keepalive.watch(lanes)
	return link, nil
}

// makeLanes joins each agent's nth device to the other's, as cabling by rail does. It leaves out the rails that do not
// work, and says why.
func (s *setup) makeLanes(bulkLanes bool) (lanes []*lane, missing error) {
	theirs, err := exchange(s, inventory{len(s.devices), bulkLanes}, nil)
	if err != nil {
		return nil, err
	}
	if theirs.Devices < 1 || theirs.Devices > MaxDevices {
		return nil, wire.Violation("an agent with %d devices", theirs.Devices)
	}
	rails, first := max(len(s.devices), theirs.Devices), -1
	add := func(device, tries int) {
		l, err := s.makeLane(device, tries)
		if err != nil {
			missing = errs.Also(missing, fmt.Errorf("%s: %w", s.devices[device].Info().Name, err))
			return
		}
		lanes = append(lanes, l)
		if first < 0 {
			first = device
		}
	}
	for i := 0; i < rails && s.lost == nil && (first < 0 || (bulkLanes && theirs.BulkLanes)); i++ {
		add(i%len(s.devices), rails-i)
	}
	if bulk := len(lanes); bulk > 1 && s.lost == nil {
		// Large transfers avoid the first lane of several, so add one more lane to be the first.
		add(first, 1)
		lanes[0], lanes[len(lanes)-1] = lanes[len(lanes)-1], lanes[0]
	}
	return lanes, missing
}

// makeLane leaves time for the given number of tries, its own included, and for another transport.
func (s *setup) makeLane(device, tries int) (_ *lane, err error) {
	l, mine, err := newLane(s.devices[device], s.keepalive)
	defer func() {
		if err != nil {
			l.fail(err)
			l.Close()
		}
	}()
	mine.Rail = s.firstRail + device
	theirs, err := exchange(s, mine, err)
	if err != nil {
		return nil, err
	}
	if _, err := exchange(s, wire.Ready{}, l.connect(mine, theirs)); err != nil {
		return nil, err
	}

	timeout := maxProbe
	if deadline, ok := s.ctx.Deadline(); ok {
		timeout = max(minProbe, min(timeout, time.Until(deadline)/time.Duration(tries+1)))
	}
	probe, cancel := context.WithTimeoutCause(s.ctx, timeout, fmt.Errorf("the peer's NIC sent nothing in %v", timeout.Round(time.Millisecond)))
	defer cancel()
	l.rx.creditPending = true // for no units. It shows the peer that the rail works
	outcome := l.progressUntil(probe, func() bool { return l.tx.gotCredit })

	// The peer's first credit may need this side to go on polling.
	exchanged, done := context.WithCancel(context.Background())
	go func() {
		defer done()
		_, err = exchange(s, wire.Ready{}, outcome)
	}()
	_ = l.progressUntil(exchanged, func() bool { return false })
	<-exchanged.Done()
	if err != nil {
		return nil, err
	}
	return l, nil
}

// exchange sends a message and receives the peer's, unless either side has failed.
func exchange[M any](s *setup, mine M, failure error) (theirs M, err error) {
	if failure == nil {
		err = wire.Send(s.keepalive.conn, mine)
	} else {
		err = wire.Refuse(s.keepalive.conn, failure)
	}
	if err == nil {
		theirs, err = wire.Receive[M](s.keepalive.conn)
	}
	if err != nil && !wire.IsRefusal(err) {
		s.lost = err
	}
	return theirs, cmp.Or(failure, err)
}

func (l *lane) connect(mine, theirs laneAddress) error {
	if err := l.queue.Connect(theirs.Queue); err != nil {
		return err
	}
	if err := l.tx.ring.importOn(l.queue, theirs.RingKey); err != nil {
		return err
	}
	switch q := l.rma; {
	case q == nil:
		return nil
	case theirs.Rail < 0:
		return wire.Violation("rail %d", theirs.Rail)
	case theirs.RMAQueue == nil:
		l.rma = nil
		return q.close()
	default:
		q.rail.Here, q.rail.There = mine.Rail, theirs.Rail
		q.packedRing, q.flushInto = theirs.RingKey, l.tx.scratch()
		q.connected, q.ready = true, true
		return q.connect(theirs.RMAQueue)
	}
}

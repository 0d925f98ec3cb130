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

// These bound the wait for a rail to carry its first write, however long the set-up may take.
const minProbe, maxProbe = time.Second, 10 * time.Second

// The messages of a set-up. Both agents send each, or a refusal in its place.
type (
	inventory struct {
		Devices int  `json:"devices"`
		Striped bool `json:"striped,omitempty"`
	}
	end struct {
		Queue   []byte `json:"queue"`
		RingKey []byte `json:"ring_key"`
		Carrier []byte `json:"rma_queue,omitempty"`
		Rail    int    `json:"rail,omitempty"`
	}
)

// A setup is one agent's half of making a link. The two halves are alike.
type setup struct {
	*opened
	ctx  context.Context
	line *lifeline
	lost error // of the connection, after which nothing more can be agreed
}

func (t *opened) link(ctx context.Context, conn net.Conn, striped bool) (*transport.Link, error) {
	if !t.users.Acquire() {
		return nil, errors.Join(errClosed, conn.Close())
	}
	s := &setup{opened: t, ctx: ctx, line: &lifeline{conn: conn, cut: t.users.Release}}
	s.line.hold()
	defer s.line.release()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	lanes, shortfall := s.makeLanes(striped)
	if !stop() {
		s.lost = ctx.Err()
	}

	link := &transport.Link{MissingRails: shortfall, Attributes: transport.Attributes{
		Path: t.name, MinChunk: maxChunk / 2, Chunk: maxChunk, MaxInFlight: 4 << 20, Resumable: true, RMA: true,
	}}
	for _, l := range lanes {
		link.Lanes = append(link.Lanes, l)
		if l.carrier != nil {
			link.RMAQueues = append(link.RMAQueues, l.carrier)
		}
	}
	if s.lost == nil && len(link.RMAQueues)%max(len(lanes), 1) != 0 {
		s.lost = wire.Violation("only some lanes have carriers")
	}
	if s.lost != nil || len(lanes) == 0 {
		link.Close()
		return nil, cmp.Or(s.lost, shortfall)
	}
	s.line.watch(lanes)
	return link, nil
}

// makeLanes joins each agent's nth device to the other's, as cabling by rail does. It leaves out the rails that do not
// work, and says why.
func (s *setup) makeLanes(striped bool) (lanes []*lane, shortfall error) {
	theirs, err := agree(s, inventory{len(s.devices), striped}, nil)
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
			shortfall = errs.Also(shortfall, fmt.Errorf("%s: %w", s.devices[device].Info().Name, err))
			return
		}
		lanes = append(lanes, l)
		if first < 0 {
			first = device
		}
	}
	for i := 0; i < rails && s.lost == nil && (first < 0 || (striped && theirs.Striped)); i++ {
		add(i%len(s.devices), rails-i)
	}
	if stripes := len(lanes); stripes > 1 && s.lost == nil {
		// Large transfers keep off the first lane of several, so it is one more.
		add(first, 1)
		lanes[0], lanes[len(lanes)-1] = lanes[len(lanes)-1], lanes[0]
	}
	return lanes, shortfall
}

// makeLane leaves time for the given number of tries, its own included, and for another transport.
func (s *setup) makeLane(device, tries int) (_ *lane, err error) {
	l, mine, err := newLane(s.devices[device], s.line)
	defer func() {
		if err != nil {
			l.fail(err)
			l.Close()
		}
	}()
	mine.Rail = s.firstRail + device
	theirs, err := agree(s, mine, err)
	if err != nil {
		return nil, err
	}
	if _, err := agree(s, wire.Ready{}, l.connect(mine, theirs)); err != nil {
		return nil, err
	}

	patience := maxProbe
	if deadline, ok := s.ctx.Deadline(); ok {
		patience = max(minProbe, min(patience, time.Until(deadline)/time.Duration(tries+1)))
	}
	probe, cancel := context.WithTimeoutCause(s.ctx, patience, fmt.Errorf("the peer's card sent nothing in %v", patience.Round(time.Millisecond)))
	defer cancel()
	l.rx.owesCredit = true // of nothing, which serves as a greeting
	outcome := l.pump(probe, func() bool { return l.tx.greeted })

	// The peer's greeting may need this side to go on polling.
	agreed, done := context.WithCancel(context.Background())
	go func() {
		defer done()
		_, err = agree(s, wire.Ready{}, outcome)
	}()
	_ = l.pump(agreed, func() bool { return false })
	<-agreed.Done()
	if err != nil {
		return nil, err
	}
	return l, nil
}

// agree swaps messages, unless either side has failed.
func agree[M any](s *setup, mine M, failure error) (theirs M, err error) {
	if failure == nil {
		err = wire.Send(s.line.conn, mine)
	} else {
		err = wire.Refuse(s.line.conn, failure)
	}
	if err == nil {
		theirs, err = wire.Receive[M](s.line.conn)
	}
	if err != nil && !wire.IsRefusal(err) {
		s.lost = err
	}
	return theirs, cmp.Or(failure, err)
}

func (l *lane) connect(mine, theirs end) error {
	if err := l.queue.Connect(theirs.Queue); err != nil {
		return err
	}
	if err := l.tx.ring.importOn(l.queue, theirs.RingKey); err != nil {
		return err
	}
	switch c := l.carrier; {
	case c == nil:
		return nil
	case theirs.Rail < 0:
		return wire.Violation("rail %d", theirs.Rail)
	case theirs.Carrier == nil:
		l.carrier = nil
		return c.close()
	default:
		c.rail.Here, c.rail.There = mine.Rail, theirs.Rail
		c.packedRing, c.flushInto = theirs.RingKey, l.tx.scratch()
		c.connected, c.ready = true, true
		return c.connect(theirs.Carrier)
	}
}

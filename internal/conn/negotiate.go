package conn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"unicode"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/conn/multirail"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file is the dialer's half of choosing a transport.

// ErrNoTransport marks a negotiation in which every transport failed.
var ErrNoTransport = errors.New("no transport works between the two agents")

var errNoPort = errors.New("the peer's port cannot be reached, only its socket in Config.SocketDir")

// A negotiation is one call of [Outgoing.Join].
type negotiation struct {
	*Outgoing
	join    wire.Join
	joined  wire.Joined // it has a session once the Join has been granted
	discard func(*transport.Link)
	rails   *multirail.Set // or nil
}

// run tries each transport in this agent's order of preference. Both agents learn why the earlier ones failed.
func (n *negotiation) run(ctx context.Context) (Link, error) {
	var failures []string
	hungUp, unreachable := false, false
	for _, t := range n.manager.transports {
		if t.Name() == n.BetterThan {
			return Link{}, ErrNoTransport // to the acceptor it is a hang-up, which is not worth a warning
		}
		try := wire.Try{Transport: t.Name(), Fallback: strings.Join(failures, "; ")}
		link, failure, err := n.propose(ctx, t, try)
		if err != nil {
			return Link{}, err
		}
		if failure == nil {
			link.Fallback = fallbackError(try.Fallback)
			link.Unreachable, link.Rails = unreachable, n.rails
			return link, nil
		}
		failures = append(failures, fmt.Sprintf("%s: %v", t.Name(), failure))
		hungUp = hungUp || isHangUp(failure)
		unreachable = unreachable || isAny(failure, transport.ErrUnreachable, context.DeadlineExceeded)
	}
	if n.joined.Session == "" { // the answer may still say that a session has ended
		if err := n.sendJoin(nil); err != nil {
			return Link{}, err
		}
	}
	err := n.conn.Refuse(fmt.Errorf("%w: %s", ErrNoTransport, plainText(strings.Join(failures, "; "))))
	if hungUp {
		err = fmt.Errorf("%w: %w", errHungUp, err)
	}
	return Link{}, err
}

func (n *negotiation) sendJoin(try *wire.Try) error {
	n.join.Try = try
	if err := wire.Send(n.conn, n.join); err != nil {
		return err
	}
	joined, err := wire.Receive[wire.Joined](n.conn)
	switch {
	case err != nil:
		return err
	case joined.Retry:
		return errYielded
	case joined.Gone:
		n.joined.Gone, n.joined.Closed = true, joined.Closed
		return ErrSessionGone
	case joined.Session == "" || (n.join.Session != "" && joined.Session != n.join.Session):
		return wire.Violation("the answer is not for the session that was asked for")
	}
	n.joined.Session = joined.Session
	return nil
}

// ask sends a Try, the first of them in the Join.
func (n *negotiation) ask(try wire.Try) (offer wire.Offer, failure, err error) {
	if n.joined.Session == "" {
		err = n.sendJoin(&try)
	} else {
		err = wire.Send(n.conn, try)
	}
	if err != nil {
		return offer, nil, err
	}
	offer, err = wire.Receive[wire.Offer](n.conn)
	if wire.IsRefusal(err) {
		return offer, err, nil
	}
	return offer, nil, err
}

// screen returns why a transport is not worth a Try, or nil.
func (n *negotiation) screen(ctx context.Context, t transport.Transport) error {
	i := slices.IndexFunc(n.offered.List, func(theirs wire.Transport) bool { return theirs.Name == t.Name() })
	if i < 0 {
		return errors.New("not among the accepting agent's transports")
	}
	if theirs := n.offered.List[i]; theirs.Status != wire.StatusOK {
		return wire.ParseFailure(theirs.Status, theirs.Detail)
	}
	if screener, ok := t.(transport.Screener); ok {
		return screener.Screen(n.manager.socketDir, n.isNearby(ctx))
	}
	return nil
}

// propose tries one transport. After a failure the next can be tried; after an err, none can.
func (n *negotiation) propose(ctx context.Context, t transport.Transport, try wire.Try) (_ Link, failure, err error) {
	if failure := n.screen(ctx, t); failure != nil {
		return Link{}, failure, nil
	}
	s := &setup{manager: n.manager, key: n.conn.Key, dialing: true, policy: n.manager.policy.ForAddress(n.Target.Addresses[0])}
	s.hasFallback = t.Name() != n.manager.transports[len(n.manager.transports)-1].Name()
	s.address, _ = n.conn.RemoteAddr().(*net.TCPAddr)
	if n.conn.Encrypted() {
		s.policy = s.policy.Encrypting()
	}
	streamer, ok := t.(transport.Streamer)
	switch {
	case !ok:
		return n.connect(ctx, t.(transport.Connector), s, try)
	case s.address == nil:
		return Link{}, errNoPort, nil
	}
	link, err := n.convert(ctx, streamer, s, try)
	return link, nil, err
}

// convert makes the connection itself the link's first lane.
func (n *negotiation) convert(ctx context.Context, t transport.Streamer, s *setup, try wire.Try) (Link, error) {
	stream, finish, err := detachUntilDone(ctx, n.conn)
	if err != nil {
		return Link{}, err
	}
	try.MaxLanes = t.MaxLanes(speedOf(stream))
	if n.rails != nil {
		try.MaxLanes, try.Rails, s.load = t.MaxLanes(n.rails.Megabits()), min(n.rails.Len(), wire.MaxAddresses), n.rails.NewLoad()
	}
	began := clock.Now()
	offer, failure, err := n.ask(try)
	switch {
	case err != nil:
	case failure != nil:
		err = failure
	case offer.MaxLanes < 1 || offer.MaxLanes > try.MaxLanes:
		err = wire.Violation("a limit of %d lanes, where at most %d were proposed", offer.MaxLanes, try.MaxLanes)
	default:
		err = n.conn.AwaitMore() // a frame shows that the acceptor has installed its end
	}
	err = finish(err)
	link := t.Link(stream)
	if err != nil {
		n.discard(link)
		return Link{}, err
	}
	s.id, link.MaxLanes, link.Multirail = offer.Setup, offer.MaxLanes, n.rails != nil
	link.Grower = newGrower(t, s, link, try.Rails)
	return Link{Link: link, Began: began, Load: s.load}, nil
}

// connect has a transport make a link beside the connection.
func (n *negotiation) connect(ctx context.Context, t transport.Connector, s *setup, try wire.Try) (_ Link, failure, err error) {
	offer, failure, err := n.ask(try)
	if failure != nil || err != nil {
		return Link{}, failure, err
	}
	s.id = offer.Setup
	link, failure := t.Dial(ctx, s, offer.Address)
	began := clock.Now()
	if failure != nil {
		err = wire.Refuse(n.conn, failure)
	} else {
		err = wire.Send(n.conn, wire.Ready{})
	}
	if err == nil {
		_, err = wire.Receive[wire.Ready](n.conn)
	}
	if err != nil && link != nil {
		n.discard(link)
	}
	switch {
	case wire.IsRefusal(err) && failure != nil:
		return Link{}, fmt.Errorf("%w (%w)", failure, err), nil
	case wire.IsRefusal(err):
		return Link{}, err, nil
	}
	return Link{Link: link, Began: began}, failure, err
}

func fallbackError(reasons string) error {
	if reasons == "" {
		return nil
	}
	return errors.New(plainText(reasons))
}

// plainText drops control characters, since the reasons may be a peer's words.
func plainText(reasons string) string {
	return strings.Join(strings.FieldsFunc(reasons, unicode.IsControl), " ")
}

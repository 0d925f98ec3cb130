package engine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"unicode"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file picks a link's transport, by trying each in the dialer's order of preference. Both sides
// learn why the ones before it failed.

var errNoTransport = errors.New("no transport works between the two agents")

func (a *Agent) proposeTransports(ctx context.Context, conn *handshake.Conn, address string, joined wire.Joined, former *Peer) (route, error) {
	s := setup{agent: a, key: conn.Key, dialing: true, name: address, former: former}
	s.address, _ = conn.RemoteAddr().(*net.TCPAddr)
	var failures []string
	hungUp := false
	for _, t := range a.config.Transports {
		fallback := strings.Join(failures, "; ")
		if !slices.Contains(joined.Transports, t.Name()) {
			failures = append(failures, t.Name()+": not among the accepting agent's transports")
			continue
		}
		r, failure, err := propose(ctx, conn, s, t, fallback)
		if err != nil {
			return route{}, err
		}
		if failure == nil {
			return r, nil
		}
		failures = append(failures, fmt.Sprintf("%s: %v", t.Name(), failure))
		hungUp = hungUp || isHangUp(failure)
	}
	err := conn.Refuse(fmt.Errorf("%w: %s", errNoTransport, plainText(strings.Join(failures, "; "))))
	if hungUp {
		err = fmt.Errorf("%w: %w", errHungUp, err)
	}
	return route{}, err
}

// propose tries one transport. After a failure the next can be tried; after an err, none can.
func propose(ctx context.Context, conn *handshake.Conn, s setup, t transport.Transport, fallback string) (r route, failure, err error) {
	if err := wire.Send(conn, wire.Try{Transport: t.Name(), Fallback: fallback}); err != nil {
		return r, nil, err
	}
	offer, err := wire.Receive[wire.Offer](conn)
	if wire.IsRefusal(err) {
		return r, err, nil
	} else if err != nil {
		return r, nil, err
	}

	s.id = offer.Setup
	ports, failure := t.Dial(ctx, &s, offer.Address)
	began := clock.Now()
	if failure != nil {
		err = wire.Refuse(conn, failure)
	} else {
		err = wire.Send(conn, wire.Ready{})
	}
	if err == nil {
		_, err = wire.Receive[wire.Ready](conn)
	}
	switch {
	case err == nil || ports == nil:
	case s.former != nil && s.former.Err() == nil:
		ports.Close() // with no goodbye, since there will be another redial
	default:
		abandon(ports, s.former != nil)
	}
	switch {
	case wire.IsRefusal(err) && failure != nil:
		return r, fmt.Errorf("%w (%w)", failure, err), nil
	case wire.IsRefusal(err):
		return r, err, nil
	}
	return route{ports, fallbackError(fallback), began}, failure, err
}

// acceptTransport follows the dialer's proposals, and passes the first link that works to install.
func (a *Agent) acceptTransport(ctx context.Context, conn *handshake.Conn, session string, install func(route) error) error {
	joined := wire.Joined{Session: session}
	for _, t := range a.config.Transports {
		joined.Transports = append(joined.Transports, t.Name())
	}
	if err := wire.Send(conn, joined); err != nil {
		return err
	}
	for { // until ctx ends, which closes conn
		try, err := wire.Receive[wire.Try](conn)
		if err != nil {
			return err
		}
		i := slices.Index(joined.Transports, try.Transport)
		if i < 0 {
			return wire.Violation("transport %q was not offered", try.Transport)
		}
		ports, err := a.entertain(ctx, conn, a.config.Transports[i])
		if err != nil {
			return err
		}
		if ports != nil {
			// Installed before the dialer hears, so that both list the peer once Connect returns.
			if err := install(route{ports: ports, fallback: fallbackError(try.Fallback)}); err != nil {
				return err
			}
			return wire.Send(conn, wire.Ready{})
		}
	}
}

// entertain is the acceptor's part in one proposal. It returns nil and no error if that failed.
func (a *Agent) entertain(ctx context.Context, conn *handshake.Conn, t transport.Transport) (*transport.Link, error) {
	s := a.beginSetup(conn.Key)
	defer a.endSetup(s)
	listener, err := t.Listen(s)
	if err != nil {
		return nil, wire.Refuse(conn, err)
	}
	if err := wire.Send(conn, wire.Offer{Address: listener.Address(), Setup: s.id}); err != nil {
		listener.Close()
		return nil, err
	}

	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	verdict := make(chan error, 1)
	go func() {
		_, err := wire.Receive[wire.Ready](conn)
		if err != nil {
			giveUp()
		}
		verdict <- err
	}()
	ports, failure := listener.Accept(ctx)
	listener.Close() // before the verdict, which a dialer that is still knocking would never give
	err = <-verdict
	if err == nil && failure == nil {
		return ports, nil
	}
	if ports != nil {
		ports.Close()
	}
	if err != nil && !wire.IsRefusal(err) {
		return nil, err
	}
	if failure == nil || errors.Is(failure, context.Canceled) {
		return nil, wire.Send(conn, wire.Ready{}) // the failure is the dialer's, which knows why
	}
	return nil, wire.Refuse(conn, failure)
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

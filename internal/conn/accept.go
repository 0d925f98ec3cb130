package conn

import (
	"context"
	"errors"
	"net"
	"slices"

	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file is the acceptor's half of choosing a transport.

// screen returns why this agent can accept no link on a transport, or nil.
func (m *Manager) screen(t transport.Transport) error {
	if screener, ok := t.(transport.Screener); ok {
		return screener.Screen(m.socketDir, true)
	}
	return nil
}

func (m *Manager) listTransports(conn net.Conn) wire.Transports {
	all := wire.Transports{Beacon: m.listening.beacon.Load() != nil, Interfaces: m.interfacesFor(conn, true)}
	for _, t := range m.transports {
		entry := wire.Transport{Name: t.Name()}
		if err := m.screen(t); err != nil {
			entry.Status, entry.Detail = wire.EncodeFailure(err)
		}
		all.List = append(all.List, entry)
	}
	return all
}

// acceptTransport follows the dialer's proposals, and installs the first link that works. The Join may have brought the first.
func (m *Manager) acceptTransport(ctx context.Context, conn *handshake.Conn, answer Answer, try *wire.Try) error {
	if err := wire.Send(conn, answer.Reply); err != nil {
		return err
	}
	for ; ; try = nil { // until ctx ends, which closes conn
		if try == nil {
			next, err := wire.Receive[wire.Try](conn)
			if err != nil {
				return err
			}
			try = &next
		}
		i := slices.IndexFunc(m.transports, func(t transport.Transport) bool { return t.Name() == try.Transport })
		if i < 0 || m.screen(m.transports[i]) != nil {
			return wire.Violation("transport %q was not offered", try.Transport)
		}
		install := func(link *transport.Link) error {
			return answer.Install(Link{Link: link, Fallback: fallbackError(try.Fallback), Accepted: true})
		}
		if streamer, ok := m.transports[i].(transport.Streamer); ok {
			return m.convert(conn, streamer, *try, install)
		}
		link, err := m.acceptProposal(ctx, conn, m.transports[i].(transport.Connector))
		if err != nil {
			return err
		}
		if link != nil {
			if err := install(link); err != nil {
				return err
			}
			return wire.Send(conn, wire.Ready{})
		}
	}
}

// convert makes the connection itself the link's first lane.
func (m *Manager) convert(conn *handshake.Conn, t transport.Streamer, try wire.Try, install func(*transport.Link) error) error {
	s, limit := m.setupFor(conn), 1
	megabits, rails := speedOf(conn), 0
	if own := m.interfacesFor(conn, true); try.Rails > 1 && len(own.List) > 0 {
		megabits, rails = speedOfAll(own), min(try.Rails, wire.MaxAddresses)
	}
	if m.sessions.WantsBulkLanes() {
		limit = max(min(try.MaxLanes, t.MaxLanes(megabits)), 1)
	}
	if err := wire.Send(conn, wire.Offer{Setup: s.id, MaxLanes: limit}); err != nil {
		return err
	}
	stream, err := conn.Detach()
	if err != nil {
		return err
	}
	link := t.Link(stream)
	link.MaxLanes, link.Multirail = limit, rails > 1
	link.Grower = newGrower(t, s, link, rails)
	return install(link)
}

// acceptProposal is the acceptor's part in one proposal of a Connector. It returns nil and no error if that failed.
func (m *Manager) acceptProposal(ctx context.Context, conn *handshake.Conn, t transport.Connector) (*transport.Link, error) {
	s, end := m.beginSetup(conn)
	defer end()
	listener, err := t.Listen(s)
	if err != nil {
		return nil, wire.Refuse(conn, err)
	}
	if err := wire.Send(conn, wire.Offer{Address: listener.Address(), Setup: s.id}); err != nil {
		listener.Close()
		return nil, err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	dialerReady := make(chan error, 1)
	go func() {
		_, err := wire.Receive[wire.Ready](conn)
		if err != nil {
			cancel()
		}
		dialerReady <- err
	}()
	link, failure := listener.Accept(ctx)
	listener.Close() // first, or a dialer that is still connecting to it would never reply
	err = <-dialerReady
	if err == nil && failure == nil {
		return link, nil
	}
	if link != nil {
		link.Close()
	}
	if err != nil && !wire.IsRefusal(err) {
		return nil, err
	}
	if failure == nil || errors.Is(failure, context.Canceled) {
		return nil, wire.Send(conn, wire.Ready{}) // the failure is the dialer's, which knows why
	}
	return nil, wire.Refuse(conn, failure)
}

package conn

import (
	"context"
	"net"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clofork"
	"github.com/ferry-xfer/ferry/internal/base/netwatch"
	"github.com/ferry-xfer/ferry/internal/conn/multirail"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file finds the rails that a connection's two hosts have between them. It costs no round trip.

// interfacesFor returns this agent's end of a connection.
func (m *Manager) interfacesFor(conn net.Conn, accepting bool) wire.Interfaces {
	at, peer := transport.AddrPort(conn.LocalAddr()), transport.AddrPort(conn.RemoteAddr())
	if !peer.Addr().IsGlobalUnicast() {
		return wire.Interfaces{}
	}
	return m.listening.choice.Load().Offer(netwatch.Interfaces(), at, peer, accepting)
}

// findRails returns nil unless there are several. Bytes in the clear take only networks that a user has named, since turning
// encryption off says that one network is trusted, and not that all are.
func (o *Outgoing) findRails() *multirail.Set {
	if len(o.offered.Interfaces.List) == 0 {
		return nil
	}
	here := o.manager.interfacesFor(o.conn, false)
	if !o.conn.Encrypted() && !here.Named && !o.offered.Interfaces.Named {
		return nil
	}
	return multirail.Update(o.Target.rails, netwatch.Interfaces(), here, o.offered.Interfaces, transport.AddrPort(o.conn.RemoteAddr()))
}

// speedOf returns the megabits a second of a connection's interface, or zero.
func speedOf(conn net.Conn) int {
	if at := transport.AddrPort(conn.LocalAddr()).Addr(); at.IsGlobalUnicast() {
		return netwatch.Find(at).Megabits
	}
	return 0
}

// speedOfAll returns the megabits a second of those interfaces whose speed is known.
func speedOfAll(interfaces wire.Interfaces) (sum int) {
	for _, i := range interfaces.List {
		sum += i.Megabits
	}
	return sum
}

func dialRail(ctx context.Context, rail multirail.Rail, timeout time.Duration) (net.Conn, error) {
	dialer := clofork.Dialer{KeepAlive: -1, Timeout: timeout, LocalAddr: &net.TCPAddr{IP: rail.Here.AsSlice()}}
	return dialer.DialContext(ctx, "tcp", rail.There.String())
}

package engine

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry/internal/clofork"
	"github.com/ferry-xfer/ferry/internal/crew"
	"github.com/ferry-xfer/ferry/internal/errs"
	"github.com/ferry-xfer/ferry/internal/handshake"
)

// A pickup is a connection on which the right agent has named itself, or its word that there will be none.
type pickup struct {
	conn    *handshake.Conn
	id      handshake.Identity
	at      *target
	refusal error
}

// dial tries the target's addresses once, in order but overlapping, and joins the first that has the agent. If
// resume is not nil, only a new link for that peer will do.
func (a *Agent) dial(ctx context.Context, t *target, resume *Peer) (*Peer, error) {
	ways := len(t.addresses)
	if a.socketDir != "" && t.run != nil && resume == nil {
		ways++
	}
	headStart := func(way int) time.Duration {
		if way == len(t.addresses)-1 {
			return a.config.PeerTimeout / 8 // the socket has no TCP to fall back on, so an address is worth a wait
		}
		return min(handshake.HeadStart, a.config.PeerTimeout/time.Duration(2*ways))
	}
	first, release, failures := crew.First(ctx, ways, headStart, func(ctx context.Context, way int) (pickup, error) {
		found, err := a.call(ctx, t, way, resume)
		// What the agent itself has said holds for all of its addresses.
		if errors.Is(err, errs.ErrBusy) || (resume != nil && way == 0 && hasGone(err)) {
			return pickup{refusal: err}, nil
		}
		return found, err
	}, pickup.drop)
	if release == nil {
		return nil, t.explain(failures, resume != nil)
	}
	defer release()
	defer first.drop()
	if first.refusal != nil {
		return nil, first.refusal
	}
	return a.join(ctx, first.conn, first.id, first.at, resume)
}

func (found pickup) drop() {
	if found.conn != nil {
		found.conn.Drop()
	}
}

// hasGone reports whether a failure at an address that has worked shows that the run is over.
func hasGone(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, errs.ErrDenied)
}

// call tries one address or, after the last, the agent's socket in the socket directory.
func (a *Agent) call(ctx context.Context, t *target, way int, resume *Peer) (found pickup, err error) {
	found.at = &target{addresses: t.addresses, credential: t.credential, run: t.run, unrouted: way == len(t.addresses)}
	if found.at.unrouted {
		var raw net.Conn
		if raw, err = a.socketDir.Dial(ctx, t.run.SocketID()); err == nil {
			found.conn, err = handshake.Dial(ctx, raw, a.policy.ForAddress(t.addresses[0]), t.credential)
		}
	} else {
		found.at.addresses = slices.Concat(t.addresses[way:way+1], t.addresses[:way], t.addresses[way+1:])
		found.conn, err = a.open(ctx, t.addresses[way], t.addresses[way], t.credential)
	}
	if err == nil {
		found.id, err = found.conn.Identify()
	}
	if err == nil && ((t.run != nil && found.id.Run != *t.run) || (resume != nil && found.id.Run != resume.id.Run)) {
		err = errs.New(errs.ErrDenied, "agent %q answered, but it is not the run that the credential is for", found.id.Name)
	}
	if err != nil {
		found.drop()
	}
	return found, err
}

// explain joins the distinct failures. An address that is not the first may well have reached some other
// agent, whose refusal means nothing: loopback always, and in a redial any.
func (t *target) explain(failures []error, redialing bool) (all error) {
	for way, err := range failures {
		var at netip.AddrPort
		if way < len(t.addresses) {
			at, _ = netip.ParseAddrPort(t.addresses[way])
		}
		repeated := all != nil && strings.Contains(all.Error(), err.Error())
		if way == 0 || (!redialing && !at.Addr().IsLoopback() && !repeated) {
			all = errs.Also(all, err)
		}
	}
	return all
}

// open returns a connection to address that has been admitted. TLS expects the certificate of the host in name.
func (a *Agent) open(ctx context.Context, address, name string, credential handshake.Credential) (*handshake.Conn, error) {
	raw, err := clofork.Dialer{KeepAlive: -1}.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return handshake.Dial(ctx, raw, a.policy.ForAddress(name), credential)
}

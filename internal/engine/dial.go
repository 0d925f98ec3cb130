package engine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clofork"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
)

var errRunGone = errors.New("that run no longer answers")

// A pickup is a connection on which the right agent has named itself, or its word that there will be none.
type pickup struct {
	conn    *handshake.Conn
	id      handshake.Identity
	at      *target
	refusal error
}

// dial tries the target's addresses once, in order but overlapping, and joins the first that has the agent. If
// former is not nil, only that peer will do, in its session if that stands.
func (a *Agent) dial(ctx context.Context, t *target, former *Peer) (*Peer, error) {
	ways, proven, timeout := len(t.addresses), 0, a.pace()
	if a.socketDir != "" && t.run != nil && (!t.proven || t.unrouted) {
		ways++
	}
	if t.unrouted {
		proven = len(t.addresses)
	}
	hurried := former != nil && former.Err() == nil
	if hurried {
		timeout /= ticksPerTimeout
	}
	headStart := func(way int) time.Duration {
		if way == len(t.addresses)-1 {
			return timeout / 8 // the socket has no TCP to fall back on, so an address is worth a wait
		}
		return min(handshake.HeadStart, timeout/time.Duration(2*ways))
	}
	first, release, failures := parallel.First(ctx, ways, headStart, func(ctx context.Context, way int) (pickup, error) {
		found, err := a.call(ctx, t, way, former, hurried)
		// What the agent itself has said holds for all of its addresses.
		if errors.Is(err, errs.ErrBusy) {
			return pickup{refusal: err}, nil
		} else if t.proven && way == proven && hasGone(err) {
			return pickup{refusal: fmt.Errorf("%w: %w", errRunGone, err)}, nil
		}
		return found, err
	}, pickup.drop)
	if release == nil {
		err := t.explain(failures, former != nil)
		if former != nil && !slices.ContainsFunc(failures, func(err error) bool { return !hasGone(err) }) {
			err = fmt.Errorf("%w: %w", errRunGone, err)
		}
		return nil, err
	}
	defer release()
	defer first.drop()
	if first.refusal != nil {
		return nil, first.refusal
	}
	return a.join(ctx, first.conn, first.id, first.at, former)
}

func (found pickup) drop() {
	if found.conn != nil {
		found.conn.Drop()
	}
}

// call tries one address or, after the last, the agent's socket in the socket directory.
func (a *Agent) call(ctx context.Context, t *target, way int, former *Peer, hurried bool) (found pickup, err error) {
	found.at = &target{addresses: t.addresses, credential: t.credential, run: t.run, proven: true, unrouted: way == len(t.addresses)}
	if found.at.unrouted {
		var raw net.Conn
		raw, err = a.socketDir.Dial(ctx, t.run.SocketID())
		if err == nil {
			found.conn, err = handshake.Dial(ctx, raw, a.policy.ForAddress(t.addresses[0]), t.credential)
		}
	} else {
		found.at.addresses = slices.Concat(t.addresses[way:way+1], t.addresses[:way], t.addresses[way+1:])
		found.conn, err = a.open(ctx, t.addresses[way], t.addresses[way], t.credential, hurried)
	}
	if err == nil {
		found.id, err = found.conn.Identify()
	}
	if err == nil && ((t.run != nil && found.id.Instance != *t.run) || (former != nil && found.id.Instance != former.id.Instance)) {
		err = errs.New(errs.ErrDenied, "agent %q answered, but it is not the run that the credential is for", found.id.Name)
	}
	if err != nil {
		found.drop()
	}
	return found, err
}

// open returns a connection to address that has been admitted. TLS expects the certificate of the host in name.
//
// In a hurry it starts another connection each tick until one is answered. After an outage, TCP would send its own next
// SYN too late to save a session.
func (a *Agent) open(ctx context.Context, address, name string, credential handshake.Credential, hurried bool) (*handshake.Conn, error) {
	type answer struct {
		raw net.Conn
		err error
	}
	connect := func(ctx context.Context, _ int) (answer, error) {
		raw, err := clofork.Dialer{KeepAlive: -1}.DialContext(ctx, "tcp", address)
		return answer{raw, err}, nil
	}
	tries := 1
	if hurried {
		tries = ticksPerTimeout
	}
	first, release, _ := parallel.First(ctx, tries, func(int) time.Duration { return a.pace() / ticksPerTimeout }, connect, func(late answer) {
		if late.err == nil {
			_ = late.raw.Close()
		}
	})
	release()
	if first.err != nil {
		return nil, first.err
	}
	return handshake.Dial(ctx, first.raw, a.policy.ForAddress(name), credential)
}

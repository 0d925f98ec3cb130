package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/ferry-xfer/ferry/internal/directory"
	"github.com/ferry-xfer/ferry/internal/errs"
	"github.com/ferry-xfer/ferry/internal/handshake"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A target with no port is quoted in errors only if it is too short to be part of a ticket.
const maxQuotedName = 32

// A target is where to find an agent, and what to show it.
type target struct {
	addresses  []string
	credential handshake.Credential
	run        *wire.RunID // if only one run will do
	unrouted   bool        // it was found in the socket directory, and none of its addresses works
}

// Connect returns the peer for the agent at a ticket, an address or a name.
func (a *Agent) Connect(ctx context.Context, where string) (*Peer, error) {
	if where = strings.TrimSpace(where); a.config.Directory != nil && directory.CheckName(where) == nil {
		return a.connectByName(ctx, where)
	}
	t, err := a.parseTarget(where)
	if err != nil {
		return nil, fmt.Errorf("connect: %w", err)
	}
	p, err := a.connect(ctx, t)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", strings.Join(t.addresses, ","), err)
	}
	return p, nil
}

func (a *Agent) parseTarget(where string) (*target, error) {
	if wire.LooksLikeTicket(where) {
		ticket, err := wire.ParseTicket(where)
		credential := handshake.Credential{Kind: handshake.Ticket, Key: ticket.Key[:]}
		return &target{addresses: ticket.Addresses, credential: credential, run: &ticket.Run}, err
	}
	if !wire.IsAddress(where) {
		if len(where) > maxQuotedName {
			where = where[:maxQuotedName/2] + "..."
		}
		if a.config.Directory != nil {
			return nil, errs.New(errs.ErrNotFound, "%q is not a ticket, host:port, [IPv6]:port or a name", where)
		}
		return nil, errs.New(errs.ErrNotFound, "%q is not a ticket, host:port or [IPv6]:port, and there is no directory of names", where)
	}
	credential, ok := a.ownCredential()
	if !ok {
		return nil, errs.New(errs.ErrDenied, "connecting to %s by address needs Config.Secret or Config.TLS; without them, use the agent's ticket", where)
	}
	return &target{addresses: []string{where}, credential: credential}, nil
}

// ownCredential returns what the agent can show without a ticket, if anything.
func (a *Agent) ownCredential() (_ handshake.Credential, ok bool) {
	if len(a.config.Secret) > 0 {
		return handshake.Credential{Kind: handshake.Secret, Key: a.config.Secret}, true
	}
	return handshake.Credential{Kind: handshake.Certificate}, a.config.TLS != nil
}

func (a *Agent) connect(caller context.Context, t *target) (*Peer, error) {
	if !a.tasks.Acquire() {
		return nil, errAgentClosed
	}
	defer a.tasks.Release()
	ctx, cancel := context.WithTimeout(caller, a.config.PeerTimeout)
	defer cancel()
	defer context.AfterFunc(a.ctx, cancel)()

	p, err := a.dial(ctx, t, nil)
	for pause := firstRedialPause; isPassing(err) && sleep(ctx, pause/2+rand.N(pause)); pause = min(2*pause, maxRedialPause) {
		p, err = a.dial(ctx, t, nil)
	}
	switch deadline, _ := ctx.Deadline(); {
	case err == nil:
		return p, nil
	case a.tasks.Barred():
		return nil, errAgentClosed
	case !time.Now().Before(deadline):
		<-ctx.Done() // a dial can see the deadline just before the context does
	}
	switch {
	case caller.Err() != nil:
		return nil, caller.Err()
	case ctx.Err() != nil && !errors.Is(err, errs.ErrBusy):
		return nil, errs.New(errs.ErrPeerLost, "no answer within %v", a.config.PeerTimeout)
	case errors.Is(err, errs.ErrDenied) || errors.Is(err, errs.ErrLimit):
		return nil, err
	default:
		return nil, errs.New(errs.ErrPeerLost, "%w", err)
	}
}

// isPassing reports whether another attempt may well get further.
func isPassing(err error) bool {
	return errors.Is(err, errYielded) || errors.Is(err, errSessionGone) || errors.Is(err, errNotResumed) || errors.Is(err, errs.ErrBusy)
}

// dial makes one attempt at each of the target's addresses, until one has the agent. If resume is not
// nil, only a new link for that peer will do.
func (a *Agent) dial(ctx context.Context, t *target, resume *Peer) (*Peer, error) {
	var failures error
	places := len(t.addresses)
	if a.socketDir != "" && t.run != nil && resume == nil {
		places++
	}
	for i, address := range t.addresses {
		// An address that never answers may use only its share of the time.
		deadline, _ := ctx.Deadline()
		deadline = time.Now().Add(time.Until(deadline) / time.Duration(places-i))
		conn, err := a.open(ctx, address, address, deadline, t.credential)
		if err == nil {
			defer conn.Drop()
			return a.join(ctx, conn, &target{addresses: []string{address}, credential: t.credential, run: t.run}, resume)
		}
		// Loopback as a last resort may have reached some other agent, whose refusal means nothing.
		if at, _ := netip.ParseAddrPort(address); i == 0 || !at.Addr().IsLoopback() {
			failures = errors.Join(failures, err)
		}
	}
	if places == len(t.addresses) {
		return nil, failures
	}
	// No network leads to the agent, but it may be in a container that shares the directory.
	raw, err := a.socketDir.Dial(ctx, t.run.SocketID())
	if err != nil {
		return nil, errors.Join(failures, err)
	}
	conn, err := handshake.Dial(ctx, raw, handshake.ForAddress(a.config.TLS, t.addresses[0]), t.credential)
	if err != nil {
		return nil, err
	}
	defer conn.Drop()
	return a.join(ctx, conn, &target{addresses: t.addresses, run: t.run, unrouted: true}, nil)
}

// open returns a connection to address that was admitted by the deadline, if that is not zero. TLS
// expects the certificate of the host in name.
func (a *Agent) open(ctx context.Context, address, name string, deadline time.Time, credential handshake.Credential) (*handshake.Conn, error) {
	raw, err := (&net.Dialer{Deadline: deadline, KeepAlive: -1}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	// These fail only on a closed connection, which the next read reports.
	_ = raw.SetDeadline(deadline)
	defer func() { _ = raw.SetDeadline(time.Time{}) }()
	return handshake.Dial(ctx, raw, handshake.ForAddress(a.config.TLS, name), credential)
}

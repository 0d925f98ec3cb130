package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A target with no port is quoted in errors only if it is too short to be part of a ticket.
const maxQuotedName = 32

// maxHangUps is how many end a Connect.
const maxHangUps = 5

var errHungUp = errors.New("the other end has hung up")

// Connect returns the peer for the agent at a ticket, an address or a name.
func (a *Agent) Connect(ctx context.Context, where string) (*Peer, error) {
	where = strings.TrimSpace(where)
	if a.config.Directory != nil && directory.CheckName(where) == nil {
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
		return &target{addresses: ticket.Addresses, credential: credential, run: &ticket.Instance}, err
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

func (a *Agent) ownCredential() (_ handshake.Credential, ok bool) {
	return handshake.OwnCredential(a.config.Secret, a.config.TLS)
}

func (a *Agent) connect(caller context.Context, t *target) (*Peer, error) {
	if !a.tasks.Acquire() {
		return nil, errAgentClosed
	}
	defer a.tasks.Release()
	ctx, cancel := context.WithTimeout(caller, a.config.PeerTimeout)
	defer cancel()
	defer context.AfterFunc(a.ctx, cancel)()

	p, err := a.dialPatiently(ctx, t)
	switch deadline, _ := ctx.Deadline(); {
	case err == nil:
		return p, nil
	case a.tasks.Closing():
		return nil, errAgentClosed
	case !time.Now().Before(deadline):
		<-ctx.Done() // a dial can see the deadline just before the context does
	}
	switch {
	case caller.Err() != nil:
		return nil, caller.Err()
	case errors.Is(err, errs.ErrDenied) || errors.Is(err, errs.ErrLimit):
		return nil, err
	case ctx.Err() != nil && !errors.Is(err, errs.ErrBusy):
		return nil, errs.New(errs.ErrPeerLost, "no answer within %v", a.config.PeerTimeout)
	default:
		return nil, errs.New(errs.ErrPeerLost, "%w", err)
	}
}

// dialPatiently tries again after a refusal that will pass, with jitter so that a crowd spreads out.
func (a *Agent) dialPatiently(ctx context.Context, t *target) (*Peer, error) {
	for pause, hangUps := firstRedialPause, 0; ; pause = min(2*pause, maxRedialPause) {
		began := clock.Now()
		p, err := a.dial(ctx, t, nil)
		again := isPassing(err)
		if errors.Is(err, errs.ErrBusy) {
			// The wait for that answer shows how long the agent's queue is. Coming straight back would keep it so,
			// and the connections of those who have been admitted wait in it too.
			pause = max(pause, min(2*(clock.Now()-began), a.pace()/8))
		}
		if !again && isHangUp(err) {
			hangUps++
			again = hangUps < maxHangUps
		}
		if !again || !clock.Sleep(ctx, pause/2+rand.N(pause)) {
			return p, err
		}
	}
}

// isHangUp reports whether the other end has closed a connection without a word. An agent does that to its slowest
// caller when it has too many, but so may a server that is no agent.
func isHangUp(err error) bool {
	return slices.ContainsFunc([]error{errHungUp, io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE},
		func(kind error) bool { return errors.Is(err, kind) })
}

// isPassing reports whether another attempt may well get further.
func isPassing(err error) bool {
	return errors.Is(err, errYielded) || errors.Is(err, errSessionGone) || errors.Is(err, errNotResumed) || errors.Is(err, errs.ErrBusy)
}

// Package bootstrap is how ranks meet at rank 0's address and agree, all or nothing.
//
// Rank 0 runs a host, to which every rank has a line, rank 0 included. The host collects each round's
// contributions and hands them out. The first failure that it hears of is the verdict for everyone.
package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var errMeetingClosed = errs.New(errs.ErrClosed, "the meeting is over")

// A Meeting is one rank's part in it. Calls to Agree must not overlap.
type Meeting struct {
	config  Config
	host    *host // on rank 0
	line    line
	localIP netip.Addr

	release context.CancelFunc // ends the timeout's context, which the host shares
	ctx     context.Context
	end     context.CancelCauseFunc

	located chan netip.Addr // rank 0's address
	rounds  chan [][]byte
	over    chan struct{}
	cause   error // once over
}

// Open listens at the root on rank 0, and elsewhere dials it until rank 0 is there. If rank 0 listens on
// every interface, the ranks on its host also wait for one from another host, or else for all, to learn
// their LocalIP. A failed Open may linger as Close does.
func Open(ctx context.Context, config Config) (*Meeting, error) {
	err := config.check()
	if err == nil && config.Size > 1 {
		config.policy, err = handshake.NewPolicy(config.TLS, config.Encryption)
	}
	if err != nil {
		return nil, err
	}
	m := &Meeting{config: config, located: make(chan netip.Addr, 1), rounds: make(chan [][]byte, 1), over: make(chan struct{})}
	if config.Timeout != 0 {
		ctx, m.release = context.WithTimeout(ctx, config.Timeout)
	} else {
		ctx, m.release = context.WithCancel(ctx)
	}
	var first notice
	if config.Rank == 0 {
		m.host, m.line, first, err = convene(ctx, config)
		if m.host != nil {
			m.config.Secret = m.host.config.Secret
		}
	} else {
		m.line, first, err = visit(ctx, &m.config)
	}
	if err != nil {
		m.release()
		return nil, err
	}
	m.ctx, m.end = context.WithCancelCause(ctx)
	go m.attend(first)

	select {
	case rootIP := <-m.located:
		// Loopback leads to rank 0 only on its own host.
		m.localIP = ipOf(m.line.LocalAddr())
		if m.localIP.IsLoopback() {
			m.localIP = rootIP
		}
		return m, nil
	case <-m.over:
		_ = m.Close()
		return nil, m.cause
	}
}

// Agree is one round. Each rank gives its contribution, or the failure of its own step. Either every rank
// gets all the contributions by rank, or every rank gets an error that names the first rank to fail and
// has its kind. A rank's error wraps its own failure too, unless the meeting's end brought that about.
//
// No protocol can spare the last round: a rank that is cut off after it has contributed fails alone.
func (m *Meeting) Agree(contribution []byte, stepFailure error) ([][]byte, error) {
	if stepFailure == nil && len(contribution) > MaxContribution {
		stepFailure = errs.New(errs.ErrLimit, "a contribution of %d bytes is more than %d", len(contribution), MaxContribution)
	}
	part, rounds := report{Contribution: contribution}, m.rounds
	if stepFailure != nil {
		part, rounds = report{Failure: failureOf(stepFailure, wire.MaxDetail)}, nil
	}
	if m.ctx.Err() == nil {
		_ = wire.Send(m.line, part) // attend finds out why it failed
	}
	select {
	case all := <-rounds:
		return all, nil
	case <-m.over:
	}
	select {
	case all := <-rounds: // a faster rank has finished this round, and left
		return all, nil
	default:
		return nil, m.explain(stepFailure)
	}
}

func (m *Meeting) explain(stepFailure error) error {
	verdict, _ := errors.AsType[*failure](m.cause)
	switch {
	case stepFailure == nil:
		return m.cause
	case verdict != nil && verdict.Rank != nil && *verdict.Rank == m.config.Rank:
		return fmt.Errorf("rank %d failed: %w", m.config.Rank, stepFailure)
	case errors.Is(stepFailure, m.ctx.Err()) || errors.Is(stepFailure, context.Cause(m.ctx)):
		return m.cause
	case errors.Is(stepFailure, errs.ErrPeerLost): // ranks that have heard the verdict hang up
		return m.cause
	default:
		return fmt.Errorf("%w; rank %d failed too: %w", m.cause, m.config.Rank, stepFailure)
	}
}

// Context is for the steps between rounds. It ends with Open's, with the timeout, and when the meeting fails
// or any rank closes it. The next Agree says why.
func (m *Meeting) Context() context.Context { return m.ctx }

// Secret is the ranks' own, or the one that rank 0 has made up for them.
func (m *Meeting) Secret() []byte { return m.config.Secret }

// LocalIP is this rank's address on the route to the others.
func (m *Meeting) LocalIP() netip.Addr { return m.localIP }

// Close leaves the meeting, which fails any later round. If it has failed, rank 0 first waits for the ranks
// that have yet to come and hear why, until the timeout or the end of Open's context.
func (m *Meeting) Close() error {
	m.end(errMeetingClosed)
	<-m.over
	if m.host != nil {
		m.host.tasks.Wait()
	}
	m.release()
	return nil
}

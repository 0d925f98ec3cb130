// Package bootstrap lets ranks find each other at rank 0's address and agree,
// all or nothing.
//
// Rank 0 runs a server, and every rank is its client, rank 0 included. The
// server collects each round's contributions and sends them to all. The first
// failure that it learns of is the outcome for everyone.
package bootstrap

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var errClosed = errs.New(errs.ErrClosed, "the bootstrap is over")

// A Client is one rank's part in the bootstrap. Calls to Agree must not
// overlap.
type Client struct {
	config  Config
	server  *server // on rank 0
	conn    connection
	localIP netip.Addr

	release context.CancelFunc // ends the timeout's context, which the server shares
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
func Open(ctx context.Context, config Config) (*Client, error) {
	err := config.prepare()
	if err != nil {
		return nil, err
	}
	c := &Client{config: config, located: make(chan netip.Addr, 1), rounds: make(chan [][]byte, 1), over: make(chan struct{})}
	if config.Timeout != 0 {
		ctx, c.release = context.WithTimeout(ctx, config.Timeout)
	} else {
		ctx, c.release = context.WithCancel(ctx)
	}
	var first update
	if config.Rank == 0 {
		c.server, c.conn, first, err = startServer(ctx, config)
		if c.server != nil {
			c.config.Secret = c.server.config.Secret
		}
	} else {
		c.conn, first, err = connect(ctx, &c.config)
	}
	if err != nil {
		c.release()
		return nil, err
	}
	c.ctx, c.end = context.WithCancelCause(ctx)
	go c.run(first)

	select {
	case rootIP := <-c.located:
		// Loopback leads to rank 0 only on its own host.
		c.localIP = ipOf(c.conn.LocalAddr())
		if c.localIP.IsLoopback() {
			c.localIP = rootIP
		}
		return c, nil
	case <-c.over:
		_ = c.Close()
		return nil, c.cause
	}
}

// Agree is one round. Each rank gives its contribution, or the failure of its
// own step. Either every rank gets all the contributions by rank, or every rank
// gets an error that names the first rank to fail and has its kind. A rank's
// error wraps its own failure too, unless the end of the bootstrap caused that.
//
// No protocol can protect the last round: a rank that is cut off after it has
// contributed fails alone.
func (c *Client) Agree(contribution []byte, stepFailure error) ([][]byte, error) {
	if stepFailure == nil && len(contribution) > MaxContribution {
		stepFailure = errs.New(errs.ErrLimit, "a contribution of %d bytes is more than %d", len(contribution), MaxContribution)
	}
	part, rounds := report{Contribution: contribution}, c.rounds
	if stepFailure != nil {
		part, rounds = report{Failure: failureOf(stepFailure, wire.MaxDetail)}, nil
	}
	if c.ctx.Err() == nil {
		_ = wire.Send(c.conn, part) // run finds out why it failed
	}
	select {
	case all := <-rounds:
		return all, nil
	case <-c.over:
	}
	select {
	case all := <-rounds: // a faster rank has finished this round, and left
		return all, nil
	default:
		return nil, c.explain(stepFailure)
	}
}

func (c *Client) explain(stepFailure error) error {
	outcome, _ := errors.AsType[*failure](c.cause)
	switch {
	case stepFailure == nil:
		return c.cause
	case outcome != nil && outcome.Rank != nil && *outcome.Rank == c.config.Rank:
		return fmt.Errorf("rank %d failed: %w", c.config.Rank, stepFailure)
	case errors.Is(stepFailure, c.ctx.Err()) || errors.Is(stepFailure, context.Cause(c.ctx)):
		return c.cause
	case errors.Is(stepFailure, errs.ErrPeerLost): // ranks that have the outcome disconnect
		return c.cause
	default:
		return fmt.Errorf("%w; rank %d failed too: %w", c.cause, c.config.Rank, stepFailure)
	}
}

// Context is for the steps between rounds. It ends with Open's, with the
// timeout, and when the bootstrap fails or any rank closes it. The next Agree
// says why.
func (c *Client) Context() context.Context { return c.ctx }

// Secret is the ranks' own, or the one that rank 0 has generated for them.
func (c *Client) Secret() []byte { return c.config.Secret }

// LocalIP is this rank's address on the route to the others.
func (c *Client) LocalIP() netip.Addr { return c.localIP }

// Close leaves the bootstrap, which fails any later round. After a failure,
// rank 0 first waits to tell the ranks that have yet to connect, until the
// timeout or the end of Open's context.
func (c *Client) Close() error {
	c.end(errClosed)
	<-c.over
	if c.server != nil {
		c.server.tasks.Wait()
	}
	c.release()
	return nil
}

// run reads from the server until the bootstrap ends.
func (c *Client) run(first update) {
	// These fail only on a closed connection.
	unbind := context.AfterFunc(c.ctx, func() {
		_ = c.conn.SetWriteDeadline(time.Now().Add(grace))
		_ = c.conn.SetReadDeadline(time.Now())
	})
	c.cause = c.follow(first)
	unbind()
	c.conn.abort()
	c.end(c.cause)
	close(c.over)
}

func (c *Client) follow(u update) error {
	var round [][]byte
	var status string
	for input := bufio.NewReader(c.conn); ; {
		switch {
		case u.Outcome != nil:
			return u.Outcome
		case u.RootIP.IsValid() && len(c.located) == 0:
			c.located <- u.RootIP
		case u.Agreed == nil:
			status = u.Status
		case len(c.rounds) > 0 || len(u.Agreed.Contribution) > MaxContribution:
			return wire.Violation("rank 0 sent a contribution too many, or too large")
		default:
			round = append(round, u.Agreed.Contribution)
			if len(round) == c.config.Size {
				c.rounds <- round
				round = nil
			}
		}
		heard := time.Now()
		var err error
		u, err = wire.Receive[update](input)
		if err != nil && c.ctx.Err() != nil {
			return c.leave(status, time.Since(heard))
		} else if err != nil {
			return lost(0, err)
		}
	}
}

// leave tells rank 0 why this rank's context has ended. It waits for no answer,
// since the latest status says who is missing.
func (c *Client) leave(status string, silence time.Duration) (err error) {
	if c.server != nil { // rank 0 has a fresher status
		status, silence = c.server.currentStatus(), 0
	}
	var reason string
	switch {
	case errors.Is(context.Cause(c.ctx), errClosed):
		reason, err = closed, errClosed
	case errors.Is(c.ctx.Err(), context.Canceled):
		reason, err = cancelled, gaveUp(c.config.Rank)
	case silence > grace+2*statusInterval(c.config.Size):
		reason, err = timedOut, timeout("rank 0 has been silent for %v, and last said: %s", silence.Round(time.Millisecond), plain(status))
	default:
		reason, err = timedOut, timeout("%s", plain(status))
	}
	_ = wire.Send(c.conn, report{Leaving: reason}) // without it, this rank counts as lost
	return err
}

func gaveUp(rank int) error { return fmt.Errorf("rank %d gave up: %w", rank, context.Canceled) }

func lost(rank int, cause error) error {
	return errs.New(errs.ErrPeerLost, "rank %d died or was cut off: %w", rank, cause)
}

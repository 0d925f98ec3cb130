package bootstrap

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/wire"
)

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

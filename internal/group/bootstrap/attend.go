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

// attend follows the meeting to its end.
func (m *Meeting) attend(first notice) {
	// These fail only on a closed line.
	unbind := context.AfterFunc(m.ctx, func() {
		_ = m.line.SetWriteDeadline(time.Now().Add(grace))
		_ = m.line.SetReadDeadline(time.Now())
	})
	m.cause = m.follow(first)
	unbind()
	m.line.hangUp()
	m.end(m.cause)
	close(m.over)
}

func (m *Meeting) follow(n notice) error {
	var round [][]byte
	var roll string
	for input := bufio.NewReader(m.line); ; {
		switch {
		case n.Verdict != nil:
			return n.Verdict
		case n.RootIP.IsValid() && len(m.located) == 0:
			m.located <- n.RootIP
		case n.Agreed == nil:
			roll = n.Roll
		case len(m.rounds) > 0 || len(n.Agreed.Contribution) > MaxContribution:
			return wire.Violation("rank 0 sent a contribution too many, or too large")
		default:
			round = append(round, n.Agreed.Contribution)
			if len(round) == m.config.Size {
				m.rounds <- round
				round = nil
			}
		}
		heard := time.Now()
		var err error
		n, err = wire.Receive[notice](input)
		if err != nil && m.ctx.Err() != nil {
			return m.leave(roll, time.Since(heard))
		} else if err != nil {
			return lost(0, err)
		}
	}
}

// leave tells rank 0 why this rank's context has ended. It waits for no answer: the latest roll says as much.
func (m *Meeting) leave(roll string, silence time.Duration) (err error) {
	if m.host != nil { // rank 0 need not go by a roll that may be out of date
		roll, silence = m.host.currentRoll(), 0
	}
	var reason string
	switch {
	case errors.Is(context.Cause(m.ctx), errMeetingClosed):
		reason, err = closed, errMeetingClosed
	case errors.Is(m.ctx.Err(), context.Canceled):
		reason, err = cancelled, gaveUp(m.config.Rank)
	case silence > grace+2*rollInterval(m.config.Size):
		reason, err = timedOut, timeout("rank 0 has been silent for %v, and last said: %s", silence.Round(time.Millisecond), plain(roll))
	default:
		reason, err = timedOut, timeout("%s", plain(roll))
	}
	_ = wire.Send(m.line, report{Leaving: reason}) // without it, this rank counts as lost
	return err
}

func gaveUp(rank int) error { return fmt.Errorf("rank %d gave up: %w", rank, context.Canceled) }

func lost(rank int, cause error) error {
	return errs.New(errs.ErrPeerLost, "rank %d died or was cut off: %w", rank, cause)
}

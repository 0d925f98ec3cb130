package dropin

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry/internal/clock"
	"github.com/ferry-xfer/ferry/internal/errs"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	// firstPatience is how long an agent has to answer on its link, and then at its address. It doubles with each try.
	firstPatience = time.Second
	retryPause    = 10 * time.Millisecond
)

// awaitEnd tells an agent that has been restarted from one that is alive beside another of its name.
func (a *Agent) awaitEnd(ctx context.Context, r *remote) error {
	for patience := firstPatience; r.peer.Err() == nil; patience = min(2*patience, time.Minute) {
		if r.answers(ctx, patience) {
			const cause = "another agent named %q has been added, and is alive; give each its own name, or remove that one first"
			return errs.New(errs.ErrExists, cause, r.peer.Name())
		}
		if r.peer.Err() == nil && a.isRefusedAt(ctx, r.ticket, patience) {
			return nil
		}
		if !clock.Sleep(ctx, retryPause) {
			return ctx.Err()
		}
	}
	return nil
}

func (r *remote) answers(ctx context.Context, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	probe, err := r.peer.Open(ctx, wire.ProbeName)
	if err == nil {
		_ = probe.Close() // it holds nothing
	}
	return err == nil
}

// isRefusedAt reports whether a run has left its address. The engine does not look there for a peer that has dialed
// this agent, and waits out its timeout.
func (a *Agent) isRefusedAt(ctx context.Context, ticket string, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := a.engine.Connect(ctx, ticket)
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, errs.ErrDenied)
}

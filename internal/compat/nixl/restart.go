package nixl

import (
	"context"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	// defaultReplaceAfter is how long a silent agent keeps its name against a new instance. It is far less than the
	// peer timeout, since a second instance most likely means that the first one's host has failed.
	defaultReplaceAfter = 10 * time.Second
	retryPause          = 10 * time.Millisecond
)

// awaitReplaceable probes a known agent, to tell a restart from two live agents with one name.
func (a *Agent) awaitReplaceable(caller context.Context, r *remote) error {
	ctx, cancel := context.WithTimeout(caller, a.replaceAfter)
	defer cancel()
	for r.peer.Err() == nil {
		if probe, err := r.peer.Open(ctx, wire.ProbeName); err == nil {
			_ = probe.Close() // it holds nothing
			const cause = "another agent named %q has been added, and is alive; give each its own name, or remove that one first"
			return errs.New(errs.ErrExists, cause, r.peer.Name())
		}
		if !clock.Sleep(ctx, retryPause) {
			return caller.Err()
		}
	}
	return nil
}

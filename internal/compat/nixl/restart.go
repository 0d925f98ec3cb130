package nixl

import (
	"context"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	// defaultTenure is how long a silent agent keeps its name from another. It is far less than the peer timeout, since
	// a second agent of the name most likely means that the first one's host has failed.
	defaultTenure = 10 * time.Second
	retryPause    = 10 * time.Millisecond
)

// awaitEnd tells an agent that has been restarted from one that is alive beside another of its name.
func (a *Agent) awaitEnd(caller context.Context, r *remote) error {
	ctx, cancel := context.WithTimeout(caller, a.tenure)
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

package copybench

import (
	"context"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/team"
)

// A Backend is what the initiators' pools are copied to or from. It holds as
// many blocks as they do, and serves one sweep.
type Backend interface {
	// profile checks the back end's own settings against the sweep's, which are
	// valid, and touches nothing.
	profile(c *Config) (profile, error)
	// startTeam returns the processes of the run.
	startTeam(ctx context.Context, c *Config) (*team.Team, error)
	// close leaves nothing behind. It follows startTeam even if that failed, once
	// the process's agent is closed.
	close(ctx context.Context) error

	// joinBaseline returns a target's timed part of a baseline, or nil if the
	// command is not for one.
	joinBaseline(o command, pool []byte) func() error

	// Only initiators call the rest.

	// open takes the targets' tickets, by rank.
	open(ctx context.Context, initiator *node, tickets []string) error
	// lists returns the target's side of each of the plan's requests.
	lists(ctx context.Context, p plan) ([]ferry.List, error)
	// wakeUp runs just before a round's clock starts, and returns the bytes that
	// it has moved.
	wakeUp(context.Context, ferry.CopyOptions) (int64, error)
	// verify checks, without Ferry, that every block has arrived since the
	// pattern was written. Another process verifies its own blocks.
	verify(ctx context.Context, p plan, e bench.Pattern) error
	// counts reports whether targets see every byte that is moved, and so can count them.
	counts() bool

	baselineFor(sh shape) baseline
	// fallback says why the copies so far have not taken the preferred path, if they have not.
	fallback() error
}

// A profile is what the sweep must know of a back end before it is opened.
type profile struct {
	backend string // the value of --backend, if there is one
	between string // the two ends, in words

	// agent configures the agent of one of a side's processes.
	agent func(index, count int) (ferry.Config, error)
	// passive says that no process runs the back end. Its bytes cannot be
	// refilled, so an initiator's always are.
	passive bool
	// pools is how many pools' worth of this machine's memory the run takes.
	pools int64
	// These are defaults.
	scatterPool    int64
	warmupRequests int
}

// A cleanupError is a failure to clean up, which is reported even after an
// interruption.
type cleanupError struct{ error }

package bench

import (
	"context"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/bench/team"
)

// A FarSide is what the initiators' pools are copied to or from. It holds as many blocks as they do, and
// serves one sweep.
type FarSide interface {
	// profile checks the far side's own settings against the sweep's, which are settled, and touches nothing.
	profile(c *Config) (profile, error)
	// gather returns the processes of the run.
	gather(ctx context.Context, c *Config) (*team.Team, error)
	// close leaves nothing behind. It follows gather even if that failed, once the process's agent is closed.
	close(ctx context.Context) error

	// joinBaseline returns the timed part of a target's share in a baseline, or nil if the order is not for one.
	joinBaseline(o order, pool []byte) func() error

	// Only initiators call the rest.

	// open takes the targets' tickets, by rank.
	open(ctx context.Context, initiator *node, tickets []string) error
	// lists returns the far end of each of the plan's requests.
	lists(ctx context.Context, p plan) ([]ferry.List, error)
	// leadIn runs just before a round's clock starts, and returns the bytes that it has moved.
	leadIn(context.Context, ferry.CopyOptions) (int64, error)
	// verify checks, without Ferry, that every block has arrived since the edition was written. It leaves
	// those in another process to that one.
	verify(ctx context.Context, p plan, e edition) error
	// counts reports whether targets see every byte that is moved, and so can count them.
	counts() bool

	baselineFor(sh shape) baseline
	// fallback says why the copies so far have not taken the preferred path, if they have not.
	fallback() error
}

// A profile is what the sweep must know of a far side before it is opened.
type profile struct {
	backend string // the value of --backend, if there is one
	between string // the two ends, in words

	// agent configures that of one of a side's processes.
	agent func(index, count int) (ferry.Config, error)
	// passive says that no process runs the far side. Its bytes cannot be renewed, so an initiator's always are.
	passive bool
	// pools is how many pools' worth of this machine's memory the run takes.
	pools int64
	// These are defaults.
	scatterPool    int64
	warmupRequests int
}

// leftBehind is a failure to clean up, which the user must hear of even after an interruption.
type leftBehind struct{ error }

package bench

import (
	"context"

	"github.com/ferry-xfer/ferry"
)

// A FarSide is what the initiator's pool is copied to or from. It holds as many blocks as the pool, and
// serves one sweep.
type FarSide interface {
	// profile checks the far side's own settings, and touches nothing.
	profile(c *Config) (profile, error)
	open(ctx context.Context, initiator *node) error
	// close leaves nothing behind. It follows open even if that failed, once the initiator's agent is closed.
	close(ctx context.Context) error

	// lists returns the far end of each of the plan's requests.
	lists(ctx context.Context, p plan) ([]ferry.List, error)
	// leadIn runs just before a round's clock starts.
	leadIn(ctx context.Context) error
	// renew makes the plan's source differ from its destination, by carrying out the order at one of them.
	renew(fill order) error
	// verify checks, without Ferry, that every block has arrived since renew wrote the edition.
	verify(ctx context.Context, p plan, e edition) error

	baselineFor(sh shape) baseline
	// fallback says why the copies so far have not taken the preferred path, if they have not.
	fallback() error
}

// A profile is what the sweep must know of a far side before it is opened.
type profile struct {
	backend string // the value of --backend, if there is one
	between string // the two ends, in words

	transports []ferry.Transport
	// pools is how many pools' worth of this machine's memory the run takes.
	pools int64
	// These are defaults.
	scatterPool    int64
	warmupRequests int
}

// leftBehind is a failure to clean up, which the user must hear of even after an interruption.
type leftBehind struct{ error }

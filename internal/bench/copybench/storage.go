package copybench

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"strings"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/team"
)

const (
	// initialPattern is what storage holds to begin with. No round uses it.
	initialPattern bench.Pattern = 0

	// storagePool is the default to scatter over. It outsizes the caches, and is quick to write out.
	storagePool = 256 << 20

	// untimedAtOnce is how many blocks are uploaded, read back or removed
	// together, between rounds.
	untimedAtOnce = 8
)

// storage is what the back ends that need no second process have in common.
type storage struct{ *node }

func (storage) startTeam(ctx context.Context, _ *Config) (*team.Team, error) { //nolint:unparam // as Backend has it
	return team.Alone(ctx), nil
}
func (storage) joinBaseline(command, []byte) func() error                { return nil }
func (storage) wakeUp(context.Context, ferry.CopyOptions) (int64, error) { return 0, nil }
func (storage) counts() bool                                             { return false }

func storageProfile(c *Config, backend, what string, warmupRequests int) profile {
	return profile{
		backend: backend, between: "memory and " + what, passive: true,
		agent:       func(int, int) (ferry.Config, error) { return ferry.Config{}, nil },
		pools:       int64(c.flows()) + 1, // one for the blocks that are read back to be verified
		scatterPool: storagePool, warmupRequests: warmupRequests,
	}
}

// blocks returns the numbers in storage of one request's blocks.
func (s storage) blocks(p plan, request int) []int {
	blocks := p.blocks(s.config.targetSide(), request)
	for i, block := range blocks {
		blocks[i] = p.stored(block)
	}
	return blocks
}

// verifyBy takes a way to read a stored block without Ferry. A read is compared
// with those bytes and not with a pattern, since they may be the user's own.
func (s storage) verifyBy(ctx context.Context, p plan, pat bench.Pattern, read func(ctx context.Context, block int, buf []byte) error) error {
	return parallel.Each(ctx, untimedAtOnce, p.moves(), func(ctx context.Context, m move) error {
		buf := make([]byte, p.Shape.Block)
		var arrived bool
		var err error
		if s.config.writes() {
			err = read(ctx, p.stored(m.to), buf)
			arrived = pat.Matches(buf, m.from*len(buf))
		} else {
			loaded, poolErr := s.poolOf(p.Flow).block(p.Shape, m.to)
			err = cmp.Or(poolErr, read(ctx, p.stored(m.from), buf))
			arrived = bytes.Equal(buf, loaded)
		}
		if err == nil && !arrived {
			return p.errMismatch(m)
		}
		return err
	})
}

// freshName returns a name that nothing else has.
func freshName() string { return "ferry-bench-" + strings.ToLower(rand.Text()) }

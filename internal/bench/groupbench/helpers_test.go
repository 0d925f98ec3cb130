package groupbench

import (
	"context"
	"encoding/json"
	"io"
	"path/filepath"
	"sync"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/group"
	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// ranks is a group that lives in this process.
type ranks []*group.Group

// join leaves the last rank with only the transports given, if any are.
func join(t *testing.T, size int, lastRanksTransports ...ferry.Transport) ranks {
	root, all := filepath.Join(ShortTempDir(t), "root"), make(ranks, size)
	for _, err := range all.each(t, func(ctx context.Context, rank int) (err error) {
		agent := ferry.Config{Secret: []byte("a secret of the tests")}
		if rank == size-1 {
			agent.Transports = lastRanksTransports
		}
		all[rank], err = group.Join(ctx, group.Config{Rank: rank, Size: size, Root: root, Agent: agent})
		if err == nil {
			Closing(t, all[rank])
		}
		return err
	}) {
		Check(t, err)
	}
	return all
}

func (r ranks) each(t *testing.T, program func(ctx context.Context, rank int) error) []error {
	ctx, outcomes := Context(t), make([]error, len(r))
	var running sync.WaitGroup
	for rank := range r {
		running.Go(func() { outcomes[rank] = program(ctx, rank) })
	}
	running.Wait()
	return outcomes
}

func (r ranks) sweep(t *testing.T, c Config, out io.Writer) {
	t.Helper()
	for _, err := range r.each(t, func(ctx context.Context, rank int) error { return Run(ctx, r[rank], c, jsonTo(out)) }) {
		if err != nil {
			t.Fatalf("%+v: %v", c, err)
		}
	}
}

func jsonTo(out io.Writer) *Reporter {
	return &Reporter{Notices: bench.NewNotices(io.Discard), Encode: json.NewEncoder(out).Encode}
}

// oneRow returns the settings for a short run at one size.
func oneRow(o Operation, ranks int, size int64) Config {
	c := Config{Operation: o, Ranks: ranks, StartSize: size, MaxSize: size, StepFactor: 2, Iterations: 2, Check: o.Sized()}
	if o.Typed() {
		c.Type = "float32"
	}
	if o.Reduces {
		c.Op = "sum"
	}
	if o.Rooted() {
		c.Root = ranks - 1
	}
	return c
}

package group

import (
	"context"
	"errors"
	"os"
	"runtime"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/group/launch"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func beMember(ctx context.Context, g *Group) error {
	return everyCollective(ctx, g, unevenCounts(g.Size(), 50_000))
}

func beOversubscribed(ctx context.Context, g *Group) error {
	err := errors.Join(everyCollective(ctx, g, unevenCounts(g.Size(), 2)), everyCollective(ctx, g, unevenCounts(g.Size(), 1000)))
	row, sum := Must(g.Split(ctx, g.Rank()/8, 0)), []int{1}
	for range 3 {
		err = errors.Join(err, Allreduce(ctx, row, sum, sum, Sum), g.Barrier(ctx))
	}
	return errors.Join(err, equal(sum, []int{8 * 8 * 8}))
}

func TestSixtyFourProcessesShareTheCores(t *testing.T) {
	size := 64
	if race.Enabled || runtime.GOOS != "linux" {
		size = 16 // for the detector's memory, or the limit on descriptors
	} else if os.Getenv("FERRY_TEST_NO_SKIP") == "" {
		size = 32 // a quarter of the links, so that only CI waits for them all
	}
	Check(t, launch.Job{Size: size, Program: os.Args[0], Env: []string{roleVariable + "=oversubscribed"}, Stderr: t.Output(), Label: true}.Run(t.Context()))
}

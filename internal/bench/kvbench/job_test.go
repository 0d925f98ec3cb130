package kvbench

import (
	"path/filepath"
	"testing"

	"github.com/ferry-xfer/ferry/internal/group/launch"
	"github.com/ferry-xfer/ferry/internal/group/star"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// runJob has all the ranks in this process, with small pools. Rank 0 is a prefill rank.
func runJob(t *testing.T, c Config, progress func(own *rank)) (last Row, err error) {
	c.Lengths, c.PoolSize, c.Check = []int64{16}, 5<<20, true
	ranks := star.Config{Timeout: Patience, Host: Must(star.ThisHost())}
	ranks.RankInfo = launch.RankInfo{Size: int(c.PrefillTP + c.DecodeTP), Root: filepath.Join(ShortTempDir(t), "root"), Secret: Noise(1, 16)}
	for number := 1; number < ranks.Size; number++ {
		follower := ranks
		follower.Rank = number
		followed := Begin(func() error { return Follow(t.Context(), follower) })
		defer func() { Check(t, Await(t, followed, "a rank to be dismissed")) }()
	}
	job := Must(Lead(t.Context(), ranks))
	defer job.Close()
	err = Must(job.Plan(t.Context(), c)).Run(t.Context(), job, func(int64) { progress(job.own) }, func(row Row) error {
		last = row
		return nil
	})
	return last, err
}

func TestWrongBytesFromOneRankFailTheRun(t *testing.T) {
	_, err := runJob(t, configFor("llama-3.1-8b", 2, 1), func(own *rank) { clear(own.tensors[0][5].Bytes()) })
	WantError(t, err, nil, "rank 2 on ", "verification failed: in region 0/5", "of rank 0")
}

func TestRanksThatHoldOnlyCopiesOfHeadsAreIdle(t *testing.T) {
	row := Must(runJob(t, configFor("deepseek-v3", 2, 1), func(*rank) {}))
	if row.RankBytes[0] != row.Bytes || row.RankBytes[1] != 0 || row.RankPaths[1] != "none" {
		t.Errorf("got %+v", row)
	}
}

func TestNICsMoveAShareForEachRequestZeroCopy(t *testing.T) {
	nictest.NeedNIC(t)
	for _, op := range []string{"READ", "WRITE"} {
		c := configFor("llama-3.1-8b", 1, 1)
		c.Transport, c.Share, c.Op, c.PageTokens = "rdma", "request", op, 4
		if row := Must(runJob(t, c, func(*rank) {})); row.Path != "rdma" || row.Fallback != "" {
			t.Errorf("%s: got %+v", op, row)
		}
	}
}

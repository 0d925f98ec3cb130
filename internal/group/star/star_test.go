package star

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"testing"

	"github.com/ferry-xfer/ferry/internal/group/bootstrap"
	"github.com/ferry-xfer/ferry/internal/group/launch"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const halve Method[int, int] = "halve"

var halver = halve.Handle(func(_ context.Context, n int) (int, error) {
	if n%2 != 0 {
		return 0, errors.New("it is odd")
	}
	return n / 2, nil
})

func configs(t *testing.T, size int) (all []Config) {
	root := filepath.Join(ShortTempDir(t), "root")
	for rank := range size {
		info := launch.RankInfo{Rank: rank, Size: size, Root: root, Secret: []byte("sixteen bytes or more")}
		all = append(all, Config{info, Patience, Host{"id", string(rune('a' + rank))}})
	}
	return all
}

func TestRankZeroCallsEveryRank(t *testing.T) {
	c := configs(t, 2)
	followed := Begin(func() error { return Follow(t.Context(), c[1], halver) })
	job := Must(Lead(t.Context(), c[0], halver))
	if len(job.Ranks) != 2 || job.Absent != nil {
		t.Fatalf("got %+v", job)
	}
	for i, r := range job.Ranks {
		if got := Must(halve.Call(t.Context(), r, 6)); got != 3 || r.Host != c[i].Host {
			t.Errorf("rank %d on %v says %d", i, r.Host, got)
		}
		WantError(t, ErrOf(halve.Call(t.Context(), r, 7)), nil, "it is odd")
		WantError(t, ErrOf(Method[int, int]("double").Call(t.Context(), r, 7)), nil, "the same command")
		Check(t, r.Err())
	}
	job.Close()
	Check(t, Await(t, followed, "rank 1 to be dismissed"))
}

func TestAJobGoesOnWithoutARankThatNeverComes(t *testing.T) {
	c := configs(t, 3)[0]
	c.Timeout = Pause
	job := Must(Lead(t.Context(), c, halver))
	defer job.Close()
	WantError(t, job.Absent, nil, "rank 1, rank 2 never came")
	Must(halve.Call(t.Context(), job.Ranks[0], 2))
}

func TestARankThatHangsUpOrIsSilentIsLost(t *testing.T) {
	c := configs(t, 3)
	c[0].PeerTimeout = 4 * Pause
	hungUp := Begin(func() error { return Must(bootstrap.Attend(t.Context(), c[1].bootstrap())).Close() })
	silent := Begin(func() error { Closing(t, Must(bootstrap.Attend(t.Context(), c[2].bootstrap()))); return nil })
	job := Must(Lead(t.Context(), c[0]))
	defer job.Close()
	Check(t, errors.Join(Await(t, hungUp, "rank 1"), Await(t, silent, "rank 2")))
	WantError(t, ErrOf(halve.Call(t.Context(), job.Ranks[1], 2)), nil, "rank 1 is lost")
	WantError(t, ErrOf(halve.Call(t.Context(), job.Ranks[2], 2)), nil, "rank 2 is lost", "silent for 200ms")
}

func TestARankEndsWhenItLosesRankZero(t *testing.T) {
	c := configs(t, 2)
	followed := Begin(func() error { return Follow(t.Context(), c[1]) })
	job := Must(Lead(t.Context(), c[0]))
	defer job.Close()
	job.Ranks[1].Drop(errors.New("for the test"))
	WantError(t, Await(t, followed, "rank 1 to end"), nil, "rank 1 has lost rank 0")
}

// Left to net/rpc, the first would lose the rank, and the second would get no reply.
func TestResultsThatAreNilOrCannotBeSent(t *testing.T) {
	const echo Method[bool, []float64] = "echo"
	job := Must(Lead(t.Context(), configs(t, 1)[0], echo.Handle(func(_ context.Context, nan bool) ([]float64, error) {
		if nan {
			return []float64{math.NaN()}, nil
		}
		return nil, nil
	})))
	defer job.Close()
	WantError(t, ErrOf(echo.Call(Context(t), job.Ranks[0], true)), nil, "NaN")
	Check(t, ErrOf(echo.Call(Context(t), job.Ranks[0], false)))
}

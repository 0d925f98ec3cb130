package cp

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// busiest returns how many batches come to be under way, if each takes three round trips and then its turn at a bottleneck.
func busiest(r route, batch load, turn time.Duration) (most int) {
	var w window
	var ends []time.Duration
	for now, free := time.Duration(0), time.Duration(0); now < 10*time.Second; now, ends = ends[0], ends[1:] {
		if now > 0 {
			w.remove(batch, now)
		}
		for w.tryAdd(r, batch, now) {
			free = max(free, now+3*r.roundTrip) + turn
			ends = append(ends, free)
		}
		most = max(most, w.batches)
	}
	return most
}

func TestTheWindowFollowsTheRateAndTheRoundTripWithinItsBounds(t *testing.T) {
	const ms, ample = time.Millisecond, 1 << 20
	for name, c := range map[string]struct {
		route
		turn        time.Duration
		least, most int
	}{
		"a short link":    {route{0, ample, false}, 10 * ms, 4, 5},
		"a slow link":     {route{50 * ms, ample, false}, time.Second, 4, 5},
		"a long link":     {route{50 * ms, ample, false}, 10 * ms, 30, 36},
		"a fast one":      {route{50 * ms, ample, false}, ms, 64, 64},
		"a relay":         {route{50 * ms, ample, true}, ms, 16, 16},
		"few descriptors": {route{50 * ms, 10 * tree.MaxBatch, false}, ms, 10, 10},
		"very few":        {route{50 * ms, 20, false}, ms, 4, 4},
	} {
		if got := busiest(c.route, load{tree.MaxBatch, batchBytes}, c.turn); got < c.least || got > c.most {
			t.Errorf("%s: %d batches were under way", name, got)
		}
	}
}

// Batches that are skipped finish at once, whatever the link's rate.
func TestQuickBatchesMakeNoRoomForLargeFiles(t *testing.T) {
	for size, want := range map[int64]int{batchBytes: tree.MaxBatches, 64 << 20: 16, 5 << 30: tree.MinBatches} {
		w, r, skipped := new(window), route{50 * time.Millisecond, 1 << 20, false}, load{tree.MaxBatch, batchBytes}
		for range tree.MaxBatches {
			w.tryAdd(r, skipped, 0)
			w.remove(skipped, 0)
		}
		for w.tryAdd(r, load{1, size}, 0) {
			continue
		}
		if w.batches != want {
			t.Errorf("%d files of %d bytes are under way, want %d", w.batches, size, want)
		}
	}
}

func TestSegmentsThatOverlapAreReportedInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const unit = tree.ResumeAbove
		var reported []int64
		e := tree.Entry{Completed: func(_ context.Context, n int64) error { reported = append(reported, n/unit); return nil }}
		type running struct {
			start  int64
			finish chan error
		}
		started := make(chan running, 8)
		done := Begin(func() error {
			return new(Copier).inSegments(t.Context(), e, pieces{{Range: tree.Range{Size: 100 * unit}}}, true, func(ctx context.Context, ps pieces) error {
				r := running{ps[0].Offset / unit, make(chan error)}
				started <- r
				select {
				case err := <-r.finish:
					return err
				case <-ctx.Done():
					return ctx.Err()
				}
			})
		})
		next := func(starts ...int64) (segments []running) {
			t.Helper()
			for synctest.Wait(); len(started) > 0; {
				segments = append(segments, <-started)
			}
			slices.SortFunc(segments, func(a, b running) int { return int(a.start - b.start) })
			if !slices.EqualFunc(segments, starts, func(r running, start int64) bool { return r.start == start }) {
				t.Fatalf("%v have started, want %v", segments, starts)
			}
			return segments
		}
		next(0)[0].finish <- nil
		pair := next(1, 3)
		pair[1].finish <- nil
		next()
		pair[0].finish <- nil
		pair = next(7, 15)
		pair[1].finish <- nil
		pair[0].finish <- errors.New("it has failed")
		WantError(t, <-done, nil, "it has failed")
		if !slices.Equal(reported, []int64{1, 3, 7}) {
			t.Fatalf("reported %v", reported)
		}
	})
}

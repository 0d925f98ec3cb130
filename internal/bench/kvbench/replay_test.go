package kvbench

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const modelPages = 10

// A fakeMover takes a second to move a page, however many are moving, and an
// hour to verify any.
type fakeMover struct {
	t                *testing.T
	moving, verified atomic.Int64
	moveErr, wrong   error
}

func (l *fakeMover) move(ctx context.Context, spans []span) (moved, error) {
	pages := spans[0]
	l.moving.Add(1)
	defer l.moving.Add(-1)
	if pages.First+pages.Count > int(l.verified.Load())+modelPages {
		l.t.Errorf("%+v overwrites pages that have not been verified", pages)
	}
	clock.Sleep(ctx, time.Duration(pages.Count)*time.Second)
	return moved{Stats: ferry.Stats{Bytes: int64(pages.Count)}}, errors.Join(l.moveErr, ctx.Err())
}

func (l *fakeMover) verify(spans []span) error {
	pages := spans[0]
	if l.moving.Load() > 0 || l.verified.Add(int64(pages.Count)) != int64(pages.First+pages.Count) {
		l.t.Errorf("%+v is verified out of order", pages)
	}
	time.Sleep(time.Hour)
	return l.wrong
}

// replayOn takes the second and the pages of each request.
func replayOn(ctx context.Context, l *fakeMover, depth int, closed bool, requests ...[2]int) (*totals, error) {
	r := &replay{
		mover: l, shape: shape{pageTokens: 1, groups: []group{{}}}, capacity: capacity{pages: []int{modelPages}}, depth: depth, check: true, closed: closed, progress: func(int64) {},
	}
	return r.run(ctx, func(yield func(arrival, error) bool) {
		for _, request := range requests {
			if !yield(arrival{time.Duration(request[0]) * time.Second, int64(request[1])}, nil) {
				return
			}
		}
	})
}

func TestReplayTimes(t *testing.T) {
	for name, c := range map[string]struct {
		depth    int
		closed   bool
		requests [][2]int
		// In seconds.
		meanLatency, longestQueueing, end float64
		split                             int64
	}{
		"an idle link queues nothing":      {1, false, [][2]int{{0, 2}, {10, 2}, {20, 2}}, 2, 0, 22, 0},
		"a backlog counts":                 {1, false, [][2]int{{0, 3}, {1, 3}, {2, 3}, {3, 3}, {4, 3}}, 7, 8, 15, 0},
		"arrivals do not wait for endings": {4, false, [][2]int{{0, 3}, {1, 3}, {2, 3}}, 3, 0, 5, 0},
		"a full pool queues":               {4, false, [][2]int{{0, 6}, {1, 6}}, 8.5, 5, 12, 0},
		"a long prompt goes in parts":      {4, false, [][2]int{{0, 25}, {0, 0}}, 22.5, 20, 25, 1},
		"a closed loop has no backlog":     {4, true, [][2]int{{0, 3}, {0, 3}, {0, 3}, {0, 3}}, 3, 0, 12, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := &fakeMover{t: t}
			got := Must(replayOn(t.Context(), l, c.depth, c.closed, c.requests...))
			if math.Abs(got.latency.Mean/1e6-c.meanLatency) > 1e-9 || got.queueing.longest.Seconds() != c.longestQueueing ||
				got.lastEnd.Seconds() != c.end || got.split != c.split {
				t.Errorf("%s: mean %g us, queueing %v, end %v, %d split", name, got.latency.Mean, got.queueing.longest, got.lastEnd, got.split)
			}
			var pages int64
			for _, request := range c.requests {
				pages += int64(request[1])
			}
			if got.requests != int64(len(c.requests)) || got.bytes != pages || l.verified.Load() != pages {
				t.Errorf("%s: %d requests moved %d pages, of which %d were verified", name, got.requests, got.bytes, l.verified.Load())
			}
		})
	}
}

func TestReplayStopsAtAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken, requests := errors.New("broken"), [][2]int{{0, 1}, {0, 5}, {1e6, 1}}
		WantError(t, ErrOf(replayOn(t.Context(), &fakeMover{t: t, moveErr: broken}, 2, false, requests...)), broken)
		WantError(t, ErrOf(replayOn(t.Context(), &fakeMover{t: t, wrong: broken}, 2, false, requests...)), broken)
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Hour)
		defer cancel()
		WantError(t, ErrOf(replayOn(ctx, &fakeMover{t: t}, 2, false, requests...)), context.DeadlineExceeded)
	})
}

func TestPercentilesAndSpread(t *testing.T) {
	times := newTimes()
	for i := range 100 {
		times.add(time.Duration(i+1) * time.Millisecond)
	}
	p50, p90, p99, longest := times.percentiles()
	for want, got := range map[float64]float64{50e3: p50, 90e3: p90, 99e3: p99, 100e3: longest, 50.5e3: times.Mean, 29.0115 / 50.5: times.spread()} {
		if math.Abs(got/want-1) > 1e-3 {
			t.Errorf("got %g, want %g", got, want)
		}
	}
}

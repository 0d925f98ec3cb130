package parallel

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestConcurrencyIsReachedAndNotExceeded(t *testing.T) {
	for _, concurrency := range []int{1, 2, 7} {
		entered, release := make(chan int, 20), make(chan struct{})
		ended := Begin(func() error {
			return Each(Context(t), concurrency, Range(20), func(_ context.Context, i int) error {
				entered <- i
				<-release
				return nil
			})
		})
		for range concurrency {
			Await(t, entered, "a call")
		}
		WantPending(t, entered, "one call too many")
		close(release)
		Check(t, Await(t, ended, "the job"))
		if len(entered) != 20-concurrency {
			t.Fatalf("%d calls were made", concurrency+len(entered))
		}
	}
}

func TestTheFirstFailureStopsTheJobAndWaitsForTheRest(t *testing.T) {
	failure := errors.New("failure")
	var begun sync.WaitGroup
	var stopped atomic.Int32
	begun.Add(3)
	WantError(t, Each(Context(t), 4, Range(math.MaxInt), func(ctx context.Context, i int) error {
		if i == 0 {
			begun.Wait()
			return failure
		}
		begun.Done()
		<-ctx.Done()
		stopped.Add(1)
		return ctx.Err()
	}), failure)
	if stopped.Load() != 3 {
		t.Fatalf("%d calls had stopped", stopped.Load())
	}
	WantError(t, Each(Cancelled(), 4, Range(1), func(context.Context, int) error { return failure }), context.Canceled)
}

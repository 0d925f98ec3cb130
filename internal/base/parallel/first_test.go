package parallel

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestFirstStaggersItsAttemptsAndKeepsOneSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, starts := time.Now(), make([]time.Duration, 5)
		var undone []int
		winner, release, _ := First(t.Context(), len(starts), func(int) time.Duration { return time.Second },
			func(ctx context.Context, i int) (int, error) {
				starts[i] = time.Since(began)
				switch i {
				case 0: // it succeeds too late
					<-ctx.Done()
				case 1:
					return 0, errors.New("refused")
				case 2:
					<-ctx.Done()
					return 0, ctx.Err()
				default:
					context.AfterFunc(ctx, func() { undone = append(undone, -1) })
				}
				return i, nil
			}, func(i int) { undone = append(undone, i) })
		synctest.Wait()
		if winner != 3 || !slices.Equal(undone, []int{0}) || !slices.Equal(starts, []time.Duration{0, time.Second, time.Second, 2 * time.Second, 0}) {
			t.Errorf("attempt %d won, %v were undone, and they began at %v", winner, undone, starts)
		}
		release()
	})
}

func TestFirstReturnsEveryFailure(t *testing.T) {
	want := []error{errors.New("a"), errors.New("b")}
	_, release, failures := First(t.Context(), 2, func(int) time.Duration { return time.Hour },
		func(_ context.Context, i int) (int, error) { return 0, want[i] }, nil)
	if release != nil || !slices.Equal(failures, want) {
		t.Fatalf("got %v", failures)
	}
}

package tcp

import "testing"

func TestTheLimitOnLanesFollowsTheCoresAndTheSpeed(t *testing.T) {
	for _, c := range []struct {
		cores          float64
		megabits, want int
	}{
		{100, 400000, 32}, {11.5, 400000, 11}, {1, 400000, 4}, {100, 50000, 10}, {100, 1000, 4}, {16, 0, 15},
	} {
		if got := bulkLanesFor(c.cores, c.megabits); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

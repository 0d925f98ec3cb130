package tcp

import (
	"testing"
	"testing/fstest"
)

func TestTheLimitOnLanesFollowsTheCoresAndTheDevice(t *testing.T) {
	interfaces := fstest.MapFS{
		"fast/device": {}, "fast/speed": {Data: []byte("400000\n")},
		"modest/device": {}, "modest/speed": {Data: []byte("50000\n")},
		"slow/device": {}, "slow/speed": {Data: []byte("1000\n")},
		"virtio/device": {}, "virtio/speed": {Data: []byte("-1\n")},
		"veth/speed": {Data: []byte("10000\n")},
	}
	for _, c := range []struct {
		cores float64
		name  string
		want  int
	}{
		{100, "fast", 32}, {11.5, "fast", 11}, {1, "fast", 4}, {100, "modest", 10}, {100, "slow", 4}, {16, "virtio", 15}, {16, "veth", 15},
	} {
		if got := bulkLanesFor(c.cores, speedOf(interfaces, c.name)); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

package netwatch

import (
	"testing"
	"testing/fstest"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestOnlyADevicesSpeedIsBelieved(t *testing.T) {
	interfaces := fstest.MapFS{
		"fast/device": {}, "fast/speed": {Data: []byte("400000\n")},
		"bond/lower_fast/device": {}, "bond/speed": {Data: []byte("800000\n")},
		"virtio/device": {}, "virtio/speed": {Data: []byte("-1\n")},
		"veth/speed": {Data: []byte("10000\n")},
	}
	for name, want := range map[string]int{"fast": 400000, "bond": 800000, "virtio": 0, "veth": 0} {
		if got := speedOf(interfaces, name); got != want {
			t.Errorf("%s has %d megabits, not %d", name, got, want)
		}
	}
}

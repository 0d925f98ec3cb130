package topology

import (
	"math/big"
	"runtime"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestAHostsCoresAreThoseThatItsRanksMayUse(t *testing.T) {
	on := func(host string, cores int64) Placement { return Placement{host, big.NewInt(cores)} }
	hosts, perCore := Hosts([]Placement{
		on("pinned apart", 0b01), on("pinned together", 0b10), on("pinned apart", 0b10), on("pinned together", 0b10),
		on("free", 0b1010), on("free", 0b1010),
		{Host: "silent"},
		{Host: "silent"},
	})
	if !slices.Equal(hosts, []int{0, 1, 0, 1, 2, 2, 3, 3}) || !slices.Equal(perCore, []int{1, 2, 1, 2}) {
		t.Fatalf("got %v and %v", hosts, perCore)
	}
}

func TestThisHostHasRoomForARankOnEachCore(t *testing.T) {
	for extra, want := range []int{1, 2} {
		_, perCore := Hosts(slices.Repeat([]Placement{Must(Here())}, runtime.NumCPU()+extra))
		if !slices.Equal(perCore, []int{want}) {
			t.Errorf("with %d ranks more than cores: got %v", extra, perCore)
		}
	}
}

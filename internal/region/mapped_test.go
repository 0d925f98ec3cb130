package region

import (
	"testing"

	"github.com/ferry-xfer/ferry/internal/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestASliceLeadsToItsRegionWhileThatIsListed(t *testing.T) {
	memory := make([]byte, 50)
	first, second := &Region{Memory: memory[10:20], Size: 10}, &Region{Memory: memory[20:30], Size: 10}
	defer ListMapped(second)()
	unlist := ListMapped(first)
	want := func(regions map[int]*Region) {
		t.Helper()
		for at, r := range regions {
			if Containing(memory[at:at+1]) != r {
				t.Errorf("byte %d has the wrong region", at)
			}
		}
	}
	want(map[int]*Region{9: nil, 10: first, 19: first, 20: second, 29: second, 30: nil})
	unlist()
	want(map[int]*Region{10: nil, 20: second})
}

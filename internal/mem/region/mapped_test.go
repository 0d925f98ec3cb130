package region

import (
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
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

func TestASliceLeadsToAnOpenRegistrationThatHoldsAllOfIt(t *testing.T) {
	memory := make([]byte, 100)
	list := func(from, to int) *Region {
		r := New(Host, int64(to-from), nil)
		r.Memory = memory[from:to]
		t.Cleanup(ListRegistered(r))
		return r
	}
	long, duplicate, inner, astride := list(10, 60), list(10, 60), list(20, 30), list(50, 70)
	want := func(from, to int, r *Region) {
		t.Helper()
		if Covering(memory[from:to]) != r || Containing(memory[from:to]) != nil {
			t.Errorf("bytes %d to %d have the wrong region", from, to)
		}
	}
	want(20, 30, inner)
	want(20, 31, duplicate)
	want(55, 70, astride)
	want(9, 20, nil)
	want(49, 61, nil)
	duplicate.Guard.StartClose()
	want(10, 60, long)
}

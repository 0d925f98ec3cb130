package engine

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A fakePairer joins two agents with 32 NICs, on which rails go by position.
type fakePairer struct {
	transport.Pairer
	down   func(transport.Pair) bool
	wanted []transport.Pair
}

func (f *fakePairer) Rails() (rails []transport.Pair) {
	for i := range 32 {
		rails = append(rails, transport.Pair{Here: i, There: i})
	}
	return rails
}

func (f *fakePairer) State(here, there int) transport.PairState {
	switch p := (transport.Pair{Here: here, There: there}); {
	case f.down != nil && f.down(p):
		return transport.PairDown
	case slices.Contains(f.wanted, p):
		return transport.PairPending
	}
	return transport.PairUntried
}

func (f *fakePairer) Want(here, there int) {
	if f.State(here, there) == transport.PairUntried {
		f.wanted = append(f.wanted, transport.Pair{Here: here, There: there})
	}
}

func TestFewPairsAreAskedFor(t *testing.T) {
	nics := func(first, n int) wire.RailSet { return wire.FirstRails(n) << first }
	for name, c := range map[string]struct {
		choice
		down func(transport.Pair) bool
		want string
	}{
		"one GPU to another": {choice{here: nics(0, 4), there: nics(20, 4)}, nil, "[{0 20} {1 21} {2 22} {3 23}]"},
		"a GPU to a node":    {choice{here: nics(5, 1), there: nics(8, 4)}, nil, "[{5 9} {5 10}]"},
		"its neighbour":      {choice{here: nics(7, 1), there: nics(8, 4)}, nil, "[{7 11} {7 8}]"},
		"all to all":         {choice{here: nics(0, 3), there: nics(0, 3)}, nil, "[{0 0} {1 1} {2 2}]"},
		"a failed rail":      {choice{here: nics(0, 3), there: nics(0, 3)}, func(p transport.Pair) bool { return p == transport.Pair{} }, "[{1 1} {2 2}]"},
		"crossed subnets":    {choice{here: nics(0, 2), there: nics(2, 2)}, func(p transport.Pair) bool { return p.There-p.Here == 2 }, "[{0 3} {1 2}]"},
		"only rails":         {choice{here: nics(0, 32), there: nics(5, 2), railsOnly: true}, nil, "[{5 5} {6 6}]"},
	} {
		pairs := &fakePairer{down: c.down}
		for range 2 { // the second time must ask for no more
			if pending, failed := c.connect(pairs); fmt.Sprint(pairs.wanted) != c.want || !pending || failed != (c.down != nil) {
				t.Errorf("%s: asked for %v, want %s; pending is %v and failed %v", name, pairs.wanted, c.want, pending, failed)
			}
		}
	}
}

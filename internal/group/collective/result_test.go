package collective

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

var teamSizes = []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13}

// countsAround returns element counts on both sides of each of a team's thresholds.
func countsAround(t *Team) []int {
	counts := []int{0, 1}
	for _, size := range []int{t.small, t.size * t.leastPiece, t.segment, t.size * t.pieceSize(), t.size * t.segment} {
		counts = append(counts, size/width-1, size/width, size/width+1)
	}
	counts = append(counts, t.small/width/t.size*t.size, t.size*t.segment*9/4/width+3)
	return slices.Compact(slices.Sorted(slices.Values(counts)))
}

func TestEverySizeAndArrangement(t *testing.T) {
	for _, ranks := range teamSizes {
		for turn, a := range arrangements(ranks) {
			if race.Enabled && (turn+ranks)%3 != 0 {
				continue // too slow, and a team has no goroutines of its own
			}
			t.Run(a.String(), func(t *testing.T) {
				w := newWorld(t, a.hosts, a.oversubscribed)
				for i, count := range countsAround(w.teams[0]) {
					for _, o := range withData {
						w.play(scenario{o, count, (turn+i)%2 == 0, (turn + i) % ranks, placement(turn+i/2) % (mixed + 1)})
					}
				}
			})
		}
	}
}

func TestEveryPlacementAndRoot(t *testing.T) {
	for _, ranks := range []int{1, 2, 3, 4, 6, 7} {
		w := newWorld(t, roundRobin(ranks, 3), false)
		for _, o := range withData {
			for _, count := range []int{2 * ranks, 18 * ranks, 170*ranks + 1} {
				for where := range mixed + 1 {
					w.play(scenario{o, count, false, int(where) % ranks, where})
					w.play(scenario{o, count, true, (int(where) + 1) % ranks, where})
				}
			}
		}
	}
}

// These have more peers than a request set has room for.
func TestLargeTeams(t *testing.T) {
	for _, a := range []arrangement{{oneHost(64), true}, {roundRobin(64, 5), false}, {roundRobin(67, 2), false}, {oneHost(70), false}} {
		t.Run(a.String(), func(t *testing.T) {
			w := newWorld(t, a.hosts, a.oversubscribed)
			for _, o := range withData {
				w.play(scenario{o, 20, true, 63, mixed})
				w.play(scenario{o, 70*64 + 1, a.oversubscribed, 37, mixed})
			}
			w.play(scenario{allreduce, 500, false, 0, mixed})
			w.play(scenario{broadcast, 500, false, 11, mixed})
		})
	}
}

func TestRealThresholds(t *testing.T) {
	for _, ranks := range []int{2, 3} {
		w := newWorldWith(t, roundRobin(ranks, 2), false, ScratchSize)
		for _, size := range []int{smallSize, smallSize + width, ranks * leastPiece, ranks*segmentSize + 5*width} {
			for _, o := range withData {
				w.play(scenario{o, size / width, false, 1, mixed})
			}
		}
	}
}

func TestAllToAllLargerThanScratch(t *testing.T) {
	w := newWorld(t, oneHost(3), false)
	for _, team := range w.teams {
		team.segment = len(team.scratch) / 4
	}
	for where := range mixed + 1 {
		w.play(scenario{allToAll, 3 * len(w.teams[0].scratch) / width, true, 0, where})
	}
}

func TestTheModelDependsOnOrder(t *testing.T) {
	if bytes.Equal(canonicalSum(oneHost(4), 10), canonicalSum(roundRobin(4, 2), 10)) {
		t.Fatal("these numbers would not show a reduction in the wrong order")
	}
}

func TestEveryTypeAndOp(t *testing.T) {
	w := newWorld(t, oneHost(6), false)
	for typ := reduce.Int8; typ.Valid(); typ++ {
		for op := reduce.Sum; op.Valid(); op++ {
			for _, count := range []int{3, 2003} {
				size := count * typ.Size()
				of := func(rank int) []byte { return Noise(byte(rank), size) }
				both := func(a, b []byte) []byte { reduce.Combine(typ, op, a, a, b); return a }
				want := both(both(both(of(0), of(1)), both(of(2), of(3))), both(of(4), of(5)))
				results := make([][]byte, 6)
				Check(t, errors.Join(w.run(func(team *Team) error {
					results[team.rank] = make([]byte, size)
					return team.Allreduce(typ, results[team.rank], of(team.rank), op)
				})...))
				for _, result := range results {
					WantBytes(t, result, want)
				}
			}
		}
	}
}

func TestBarrierWaitsForAll(t *testing.T) {
	for _, ranks := range append(teamSizes, 64) {
		for _, a := range arrangements(ranks) {
			var arrivals atomic.Int64
			Check(t, errors.Join(newWorld(t, a.hosts, a.oversubscribed).run(func(team *Team) error {
				for round := 1; round <= 3; round++ {
					arrivals.Add(1)
					if err := team.Barrier(); err != nil {
						return err
					}
					if arrivals.Load() < int64(round*ranks) {
						return fmt.Errorf("%v: rank %d left early", a, team.rank)
					}
				}
				return nil
			})...))
		}
	}
}

func TestAllgatherRecords(t *testing.T) {
	w := newWorld(t, roundRobin(5, 2), false)
	for _, o := range []operation{split, expose, fence} {
		for _, count := range []int{0, 5, 500} {
			w.play(scenario{operation: o, count: count, placement: mixed})
		}
	}
}

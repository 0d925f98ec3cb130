package collective

import (
	"cmp"
	"errors"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func (w *world) barrierTraffic() traffic {
	Check(w.t, errors.Join(w.run((*Team).Barrier)...))
	return w.total()
}

func TestMessagesOfAgreement(t *testing.T) {
	for _, c := range []struct {
		arrangement
		messages, crossHost int
	}{
		{arrangement{oneHost(2), false}, 2, 0},
		{arrangement{oneHost(8), false}, 8 * 3, 0},
		{arrangement{oneHost(7), false}, 2*3 + 4*2, 0},
		{arrangement{oneHost(64), true}, 2 * 63, 0},
		{arrangement{roundRobin(16, 2), false}, 2*14 + 2, 2},
		{arrangement{roundRobin(4, 4), false}, 4 * 2, 4 * 2},
	} {
		if got := newWorld(t, c.hosts, c.oversubscribed).barrierTraffic(); got.messages != c.messages || got.crossHost != c.crossHost {
			t.Errorf("%v: got %+v, want %d messages with %d between hosts", c.arrangement, got, c.messages, c.crossHost)
		}
	}
}

func TestSmallOperationsTakeOneRound(t *testing.T) {
	w := newWorldWith(t, roundRobin(8, 3), false, ScratchSize)
	round := w.barrierTraffic().messages
	for _, o := range []operation{broadcast, reduceToRoot, allreduce, gather, scatter, allgather, reduceScatter, fence} {
		w.play(scenario{operation: o, count: smallSize / width})
		if w.total().messages != round {
			t.Errorf("%s took %d messages, want %d", operationNames[o], w.total().messages, round)
		}
	}
	const firstLine = 16 // what a cell of shared memory has room for in one cache line
	w.play(scenario{operation: allreduce, count: 2})
	if w.fakes[0].largest > firstLine {
		t.Errorf("8 bytes make a message of %d", w.fakes[0].largest)
	}
}

func TestLargeReductionsSendTheLeast(t *testing.T) {
	for _, ranks := range teamSizes {
		w := newWorld(t, roundRobin(ranks, 2), false)
		size := 5 * ranks * w.teams[0].pieceSize()
		for o, passes := range map[operation]int{allreduce: 2, reduceScatter: 1} {
			w.play(scenario{operation: o, count: size / width})
			for rank, fake := range w.fakes {
				if least := passes * (ranks - 1) * size / ranks; fake.bytes > least+4*headerSize {
					t.Errorf("%s on %d ranks: rank %d sent %d bytes, want %d", operationNames[o], ranks, rank, fake.bytes, least)
				}
			}
		}
	}
}

func TestBroadcastEntersEachHostOnce(t *testing.T) {
	const ranks, hosts = 13, 3
	w := newWorld(t, roundRobin(ranks, hosts), false)
	agreement := w.barrierTraffic().crossHostBytes
	for root := range ranks {
		for _, size := range []int{2 * tiny.segment, 2 * ranks * tiny.segment} {
			w.play(scenario{operation: broadcast, count: size / width, root: root})
			if got := w.total().crossHostBytes - agreement; got != (hosts-1)*size {
				t.Errorf("%d bytes from rank %d: %d crossed between hosts", size, root, got)
			}
		}
	}
}

func TestTwoRanksReduceWithoutScratchAndWithOverlap(t *testing.T) {
	for _, o := range []operation{allreduce, reduceScatter} {
		w := newWorld(t, oneHost(2), false)
		w.play(scenario{operation: o, count: 1000})
		for rank, team := range w.teams {
			for i := range team.sets {
				unused := team.sets[i].scratch[headerSize:]
				WantBytes(t, unused, Filled(0xa5, len(unused)))
			}
			if most := len(w.fakes[rank].requests); most != 4 {
				t.Errorf("%s had %d requests going at once, want two segments' worth", operationNames[o], most)
			}
		}
	}
}

func TestNoAllocation(t *testing.T) {
	const runs = 10
	w := newWorld(t, roundRobin(6, 2), false)
	for _, o := range append(withData, barrier, fence) {
		for _, count := range []int{6, 60, 900} {
			for _, where := range []placement{apart, ownPart, sameStart} {
				calls := scenario{o, count, o != fence, 1, where}.calls(w.hosts)
				var allocations float64 // by all ranks
				Check(t, errors.Join(w.run(func(team *Team) (err error) {
					once := func() { err = cmp.Or(err, calls[team.rank].on(team)) }
					if team.rank == 0 {
						allocations = testing.AllocsPerRun(runs, once)
						return err
					}
					for range runs + 1 {
						once()
					}
					return err
				})...))
				if allocations > 0 {
					t.Errorf("%s of %d, placement %d: %v allocations", operationNames[o], count, where, allocations)
				}
			}
		}
	}
}

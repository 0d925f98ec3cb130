package kvbench

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/group/star"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/cuda"
)

// headsOf is how vLLM divides KV heads among ranks.
func headsOf(rank, ranks, heads int) (first, count int) {
	return rank * heads / ranks, max(heads/ranks, 1)
}

func TestEveryDecodeRankGetsEachOfItsHeadsOnce(t *testing.T) {
	for name, heads := range map[string]int{"llama-3.1-70b": 8, "deepseek-v3": 1} {
		for _, prefillTP := range []int{1, 2, 8, 32} {
			for _, decodeTP := range []int{1, 4, 8, 16} {
				s := Must(planFor(configFor(name, int64(prefillTP), int64(decodeTP)), 1<<40)).shape
				got := make([][]int, decodeTP)
				for _, pair := range s.allPairs(prefillTP, decodeTP) {
					to, moved := pair.Ranks[decode]-prefillTP, pair.Slots[0]
					source, held := headsOf(pair.Ranks[prefill], prefillTP, heads)
					first, needed := headsOf(to, decodeTP, heads)
					each := min(held, needed)
					if source+moved[prefill]*each != first+moved[decode]*each {
						t.Errorf("%s, TP %d to %d: ranks %v move slots %v, which are not the same heads", name, prefillTP, decodeTP, pair.Ranks, moved)
					}
					got[to] = append(got[to], moved[decode])
				}
				for to, filled := range got {
					if len(filled) != s.groups[0].Widths[decode] || len(slices.Compact(filled)) != s.groups[0].Widths[decode] {
						t.Errorf("%s, TP %d to %d: decode rank %d gets slots %v", name, prefillTP, decodeTP, to, filled)
					}
				}
			}
		}
	}
}

func TestRanksGetTheirOwnGPUsAndTheirPartOfTheMemory(t *testing.T) {
	first, second := cuda.Device{BusID: "1", Size: 80}, cuda.Device{Ordinal: 1, BusID: "2", Size: 80}
	on := func(host string, gpus ...cuda.Device) site {
		return site{Host: star.Host{ID: host}, Memory: 1200, GPUs: gpus}
	}
	for want, sites := range map[string][]site{
		"1200 false":      {on("a"), on("a")},
		"800 false":       {on("a"), on("a"), on("a"), on("b")},
		"160 false 1 2 1": {on("a", first, second), on("a", first, second), on("b", first, second)},
		"160 false 2 1":   {on("a", second), on("a", first)},
		"80 true 1 1":     {on("a", first), on("a", first)},
	} {
		got := fmt.Sprint(place(sites))
		for _, s := range sites {
			if s.gpu != nil {
				got += " " + s.gpu.BusID
			}
		}
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

package list

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ferry-xfer/ferry/internal/mem/region"
)

func piecesOf(l *List) (pieces []Extent) {
	for _, r := range l.runs {
		for i := range r.count {
			pieces = append(pieces, Extent{r.position(i).region, r.position(i).off, r.size})
		}
	}
	return pieces
}

func TestABuilderMakesWhatConcatWould(t *testing.T) {
	regions := []*region.Region{newRegion(100), newRegion(100)}
	rapid.Check(t, func(t *rapid.T) {
		upTo := func(most int64) int64 { return rapid.Int64Range(0, most).Draw(t, "n") }
		b, parts := NewBuilder(), []*List{}
		for range upTo(12) {
			r, off, size, stride, count := regions[upTo(1)], upTo(9), upTo(2), upTo(3), int(1+upTo(2*minStrided))
			b.Add(r, off, size, stride, count)
			parts = append(parts, Strided(r, off, size, stride, count))
		}
		got, want := b.List(), Concat(parts)
		if !slices.Equal(piecesOf(got), piecesOf(want)) || got.Size() != want.Size() || !slices.Equal(got.Regions(), want.Regions()) {
			t.Fatalf("got %v, want %v", piecesOf(got), piecesOf(want))
		}
	})
}

func TestFirstSizeMismatchFindsTheFirstPairOfTwoSizes(t *testing.T) {
	regions := []*region.Region{newRegion(12)}
	rapid.Check(t, func(t *rapid.T) {
		l, mine := drawList(t, regions, 2)
		other, theirs := drawList(t, regions, 2)
		common, _ := drawList(t, regions, 1)
		want := -1
		for i := min(len(mine), len(theirs)) - 1; i >= 0; i-- {
			if mine[i].Len != theirs[i].Len {
				want = common.Len() + i
			}
		}
		if got := Concat([]*List{common, l}).FirstSizeMismatch(Concat([]*List{common, other})); got != want {
			t.Fatalf("got %d, want %d", got, want)
		}
	})
}

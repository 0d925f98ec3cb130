package list

import (
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func newRegion(size int64) *region.Region { return region.New(region.Host, size, nil) }

// drawList builds a random list, beside a plain slice of the pieces that it should have.
func drawList(t *rapid.T, regions []*region.Region, depth int) (*List, []Extent) {
	between := func(least, most int64) int64 { return rapid.Int64Range(least, most).Draw(t, "n") }
	var model []Extent
	r := rapid.SampledFrom(regions).Draw(t, "region")
	switch between(0, min(2+3*int64(depth), 5)) {
	case 0:
		off := between(0, r.Size)
		n := between(0, r.Size-off)
		return Range(r, off, n), []Extent{{r, off, n}}
	case 1:
		size := between(1, 20)
		for off := int64(0); off < r.Size; off += size {
			model = append(model, Extent{r, off, min(size, r.Size-off)})
		}
		return Blocks(r, size), model
	case 2:
		off, size, stride, most := between(0, r.Size), between(0, 6), between(0, 8), between(0, 9)
		for at := off; int64(len(model)) < most && at+size <= r.Size; at += stride {
			model = append(model, Extent{r, at, size})
		}
		return Strided(r, off, size, stride, len(model)), model
	case 3:
		parts := make([]*List, between(0, 5))
		for i := range parts {
			var pieces []Extent
			parts[i], pieces = drawList(t, regions, depth-1)
			model = append(model, pieces...)
		}
		return Concat(parts), model
	case 4:
		l, pieces := drawList(t, regions, depth-1)
		i := between(0, int64(len(pieces)))
		j := between(i, int64(len(pieces)))
		return l.Slice(int(i), int(j)), pieces[i:j]
	default:
		l, pieces := drawList(t, regions, depth-1)
		var indices []int
		if len(pieces) > 0 {
			indices = rapid.SliceOfN(rapid.IntRange(0, len(pieces)-1), 0, 30).Draw(t, "indices")
		}
		for _, i := range indices {
			model = append(model, pieces[i])
		}
		defer clear(indices)
		return l.Pick(indices), model
	}
}

func eachByte(extents []Extent) (positions []position) {
	for _, e := range extents {
		for i := range e.Len {
			positions = append(positions, position{e.Region, e.Off + i})
		}
	}
	return positions
}

func TestListsAgreeWithAPlainModel(t *testing.T) {
	regions := []*region.Region{newRegion(0), newRegion(7), newRegion(40), newRegion(64)}
	regions[3].Serial = regions[2].Serial + 256 // so that they meet in the cache
	for range 20 {
		rapid.Check(t, func(t *rapid.T) {
			l, model := drawList(t, regions, 3)
			want := eachByte(model)
			if l.Err() != nil || l.Len() != len(model) || l.Size() != int64(len(want)) {
				t.Fatalf("%d pieces of %d bytes and error %v; want %d of %d", l.Len(), l.Size(), l.Err(), len(model), len(want))
			}
			touched := make(map[*region.Region]bool)
			for _, piece := range model {
				touched[piece.Region] = true
			}
			untouched := func(r *region.Region) bool { return !touched[r] }
			if len(model) > 0 && (len(l.Regions()) != len(touched) || slices.ContainsFunc(l.Regions(), untouched)) {
				t.Fatalf("the regions are %v, and should be %v", l.Regions(), touched)
			}

			off := rapid.Int64Range(0, l.Size()).Draw(t, "off")
			maxBytes, maxExtents := rapid.Int64Range(1, 100).Draw(t, "bytes"), rapid.IntRange(1, 8).Draw(t, "extents")
			n := l.Fit(off, maxBytes, maxExtents)
			extents := l.AppendExtents(nil, off, n)
			if n > maxBytes || len(extents) > maxExtents || (n == 0) != (off == l.Size()) {
				t.Fatalf("reached %d bytes in %d extents", n, len(extents))
			}
			if !slices.Equal(eachByte(extents), want[off:off+n]) || !slices.Equal(eachByte(l.AppendExtents(nil, 0, l.Size())), want) {
				t.Fatalf("the extents are wrong: %v", extents)
			}
		})
	}
}

func TestBadListsCarryTheirError(t *testing.T) {
	r, vast := newRegion(100), newRegion(math.MaxInt64)
	blocks, bad := Blocks(r, 10), Range(r, 0, 101)
	for name, l := range map[string]*List{
		"negative offset":    Range(r, -1, 1),
		"negative length":    Range(r, 1, -1),
		"overflowing end":    Range(r, math.MaxInt64, 2),
		"empty block":        Blocks(r, 0),
		"last piece outside": Strided(r, 1, 10, 10, 10),
		"overflowing stride": Strided(r, 0, 1, math.MaxInt64, 3),
		"negative stride":    Strided(r, 50, 1, -1, 2),
		"overflowing size":   Strided(r, 0, 100, 0, math.MaxInt),
		"overflowing sum":    Concat([]*List{Blocks(vast, 1<<40), blocks}),
		"overflowing picks":  Range(vast, 0, 1<<62).Pick([]int{0, 0}),
		"negative index":     blocks.Pick([]int{-1}),
		"index past the end": blocks.Pick([]int{0, 10}),
		"backward slice":     blocks.Slice(3, 2),
		"slice past the end": blocks.Slice(0, 11),
		"inherited":          Concat([]*List{blocks, bad}).Slice(0, 0).Pick(nil),
	} {
		if !errors.Is(l.Err(), errs.ErrRange) || l.Len() != 0 || l.Size() != 0 {
			t.Errorf("%s: %d pieces, %d bytes, error %v", name, l.Len(), l.Size(), l.Err())
		}
	}
}

func TestRangesThatFormAPatternTakeOneRun(t *testing.T) {
	r := newRegion(1 << 20)
	var rows []*List
	for off := int64(0); off < r.Size; off += 1024 {
		rows = append(rows, Range(r, off, 100))
	}
	if l := Concat(rows); len(l.runs) != 1 || l.Len() != len(rows) {
		t.Fatalf("%d pieces in %d runs", l.Len(), len(l.runs))
	}
}

func TestThirteenMillionBlocksTakeUnderAMegabyte(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	layers := make([]*List, 160)
	for i := range layers {
		layers[i] = Blocks(newRegion(81920*4096), 4096)
	}
	pool := Concat(layers)
	runtime.ReadMemStats(&after)
	if size := after.TotalAlloc - before.TotalAlloc; pool.Len() != 160*81920 || size >= 1e6 {
		t.Fatalf("%d blocks took %d bytes", pool.Len(), size)
	}
	for _, index := range rand.Perm(1000) {
		index *= 13107
		got, want := pool.Pick([]int{index}).AppendExtents(nil, 0, 4096)[0], Extent{layers[index/81920].regions[0], int64(index%81920) * 4096, 4096}
		if got != want {
			t.Fatalf("block %d is %v, and should be %v", index, got, want)
		}
	}
}

func TestCutAndExtentAtAgreeWithAPlainModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l, pieces := drawList(t, []*region.Region{newRegion(40), newRegion(64)}, 3)
		bytes := eachByte(pieces)
		var ranges []ByteRange
		var want []position
		for range rapid.IntRange(0, 3).Draw(t, "ranges") {
			off := rapid.Int64Range(0, l.Size()).Draw(t, "off")
			n := rapid.Int64Range(0, l.Size()-off).Draw(t, "n")
			ranges, want = append(ranges, ByteRange{off, n}), append(want, bytes[off:off+n]...)
			if n > 0 && l.ExtentAt(off, n) != l.AppendExtents(nil, off, n)[0] {
				t.Fatalf("the extent at %d is %v", off, l.ExtentAt(off, n))
			}
		}
		cut := l.Cut(ranges...)
		if got := eachByte(cut.AppendExtents(nil, 0, cut.Size())); !slices.Equal(got, want) {
			t.Fatalf("%v gave %v, want %v", ranges, got, want)
		}
		if slices.ContainsFunc(cut.runs, func(r run) bool { return r.size == 0 }) {
			t.Fatal("a piece is empty")
		}
		for _, p := range want {
			if !slices.Contains(cut.Regions(), p.region) {
				t.Fatal("a region is not listed")
			}
		}
	})
}

package list

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/mem/region"
)

func encodedLists(a, b *region.Region) []*List {
	return []*List{
		Empty,
		Concat([]*List{Blocks(a, 4), Blocks(b, 4)}).Pick(slices.Concat([]int{30}, rand.Perm(25), []int{60, 40}, make([]int, minStepped), []int{74})),
		Strided(a, 3, 5, 0, 1<<40),
		Blocks(a, 7).Pick([]int{4, 1, 14}),
		Concat([]*List{Blocks(b, 10).Pick([]int{19, 0, 7}), Range(a, 100, 0), Blocks(a, 10)}),
		Concat([]*List{Blocks(a, 10), Blocks(b, 20)}).Pick([]int{19, 10, 9, 0, 12}).Slice(1, 5),
	}
}

func TestAListIsDecodedAsItWas(t *testing.T) {
	for _, l := range encodedLists(newRegion(100), newRegion(200)) {
		encoded := l.Encode(nil)
		got, err := Decode(encoded, l.Regions())
		if err != nil || len(encoded) > l.MaxEncodedSize() || got.Size() != l.Size() || got.Len() != l.Len() {
			t.Fatalf("%+v came back as %+v from %d bytes, with error %v", l, got, len(encoded), err)
		}
		first := min(l.Len(), 100)
		if !slices.Equal(piecesOf(got.Slice(0, first)), piecesOf(l.Slice(0, first))) {
			t.Errorf("%+v came back as %+v", l, got)
		}
	}
}

func TestOffsetsTooLargeForStepsStayPositions(t *testing.T) {
	far := newRegion(1 << 40)
	l := Concat([]*List{Strided(far, 1, 1, 1<<35, 20), Range(far, 0, 1)}).Pick(rand.Perm(21))
	if got, err := Decode(l.Encode(nil), l.Regions()); err != nil || !slices.Equal(piecesOf(got), piecesOf(l)) {
		t.Errorf("%+v came back as %+v, with error %v", l, got, err)
	}
}

// The regions are smaller than those that were encoded, and one is missing.
func FuzzDecode(f *testing.F) {
	a, b := newRegion(100), newRegion(200)
	for _, l := range append(encodedLists(a, b), Blocks(a, 10), Blocks(a, 10).Pick([]int{0, 9, 1}), Range(a, 50, 50),
		Concat([]*List{Range(a, 0, 1), Range(b, 0, 1), Range(newRegion(1), 0, 1)})) {
		encoded := l.Encode(nil)
		f.Add(encoded)
		f.Add(encoded[:max(0, len(encoded)-1)])
	}
	regions := []*region.Region{newRegion(99), newRegion(99)}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		l, err := Decode(encoded, regions)
		if err != nil {
			return
		}
		middle := ByteRange{l.Size() / 3, min(l.Size()/2, 1000)}
		for _, e := range l.Cut(middle).AppendExtents(nil, 0, middle.Len) {
			if e.Off < 0 || e.Len <= 0 || e.Off+e.Len > e.Region.Size {
				t.Fatalf("an extent of %d bytes at offset %d", e.Len, e.Off)
			}
		}
		for _, r := range l.runs {
			for i := range r.count {
				if r.isStrided() && i > 0 {
					i = r.count - 1
				}
				if p := r.position(i); p.off < 0 || r.size < 0 || p.off+r.size > p.region.Size {
					t.Fatalf("a piece of %d bytes at offset %d", r.size, p.off)
				}
				if i == r.count-1 {
					break
				}
			}
		}
	})
}

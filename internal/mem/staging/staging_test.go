package staging

import (
	"slices"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
	"github.com/ferry-xfer/ferry/store"
)

func TestAStreamThatEndsEarlyIsErrRange(t *testing.T) {
	for _, short := range []string{"", "abc"} {
		WantError(t, ReadFull(strings.NewReader(short), make([]byte, 4)), errs.ErrRange)
	}
}

// A recorder is a batcher that records how many pieces each call has.
type recorder struct{ calls *[]int }

func (r recorder) Move(_ bool, pieces []store.Piece) error {
	*r.calls = append(*r.calls, len(pieces))
	return nil
}

func TestPiecesAreBatchedByStoreOrByType(t *testing.T) {
	type otherKind struct{ recorder }
	var calls []int
	var extents []list.Extent
	for range 2 {
		for _, c := range []region.Capabilities{
			{Batcher: recorder{&calls}}, {Batcher: recorder{&calls}, MultiStore: true}, {Batcher: otherKind{recorder{&calls}}, MultiStore: true},
		} {
			r := region.New(region.Stored, 1, nil)
			r.Capabilities = c
			extents = append(extents, list.Extent{Region: r, Len: 1})
		}
	}
	extents = slices.Repeat(extents, 3)
	for range 2 { // the second reuses the first's batches
		calls = nil
		Check(t, Save(extents, [][]byte{make([]byte, len(extents))}))
		if want := []int{3, 6, 6, 3}; !slices.Equal(calls, want) {
			t.Fatalf("the calls have %v pieces, want %v", calls, want)
		}
	}
}

func BenchmarkAChunkOfSmallPieces(b *testing.B) {
	const piece = 64
	scattered := func() (extents []list.Extent) {
		r := region.New(region.Host, 2*piece*wire.MaxExtents, nil)
		r.Memory = make([]byte, r.Size)
		for off := int64(0); off < r.Size; off += 2 * piece {
			extents = append(extents, list.Extent{Region: r, Off: off, Len: piece})
		}
		return extents
	}
	to, from, memory := scattered(), scattered(), [][]byte{make([]byte, piece*wire.MaxExtents)}
	for name, move := range map[string]func() error{
		"Load":       func() error { return Load(b.Context(), memory, from) },
		"Save":       func() error { return Save(to, memory) },
		"DeviceCopy": func() error { return DeviceCopy(to, from, false) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				Check(b, move())
			}
		})
	}
}

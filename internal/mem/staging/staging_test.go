package staging

import (
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func TestAStreamThatEndsEarlyIsErrRange(t *testing.T) {
	for _, short := range []string{"", "abc"} {
		WantError(t, ReadFull(strings.NewReader(short), make([]byte, 4)), errs.ErrRange)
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

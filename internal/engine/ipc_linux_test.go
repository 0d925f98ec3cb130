package engine

import (
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/engine/local"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const mappedSize = 4 << 20

// mappedRead prepares a read of a whole pool, whose owner gives out its layout as edit leaves it.
func mappedRead(t *testing.T, edit func(*wire.Layout)) (read *Request, got []byte) {
	owner, reader := newAgent(t), newAgent(t)
	pool, got := Must(owner.Alloc(mappedSize)), make([]byte, mappedSize)
	copy(pool.Bytes(), Noise(1, mappedSize))
	share := Must(owner.Share(list.Range(pool.Region, 0, mappedSize), ShareOptions{Readable: true, Mappable: true}))
	encoded := share.layout.Regions()[0].Memory
	layout := Must(wire.ParseLayout(encoded, mappedSize))
	edit(layout)
	copy(encoded, layout.Append(nil))
	remote := Must(Must(reader.Connect(Context(t), owner.Ticket())).Open(Context(t), share.Name()))
	return Must(reader.Prepare(reader.listOf(got), list.Range(remote.Region, 0, mappedSize))), got
}

func TestAnOwnerWhoseLayoutLiesOnlyFailsTheRead(t *testing.T) {
	for cause, edit := range map[string]func(*wire.Layout){
		"of a mapping of": func(l *wire.Layout) { l.Ranges[0].Off = 1 },
		"at offset -1":    func(l *wire.Layout) { l.Ranges[0].Off = -1 },
		"of mapping 1":    func(l *wire.Layout) { l.Ranges[0].Mapping = 1 },
		"for a share of":  func(l *wire.Layout) { l.Ranges[0].End-- },
	} {
		read, _ := mappedRead(t, edit)
		WantError(t, read.perform(Context(t), 0, nil), errs.ErrProtocol, cause)
	}

	read, got := mappedRead(t, func(l *wire.Layout) { l.Mappings[0][len(l.Mappings[0])-1]++ })
	Check(t, read.perform(Context(t), 0, nil))
	WantError(t, read.Fallback(), wire.ErrUnmapped, "not granted")
	WantBytes(t, got, Noise(1, mappedSize))
}

func TestACopyFromAMappingThatHasGoneFallsBack(t *testing.T) {
	read, got := mappedRead(t, func(*wire.Layout) {})
	Check(t, read.perform(Context(t), 0, nil))
	Check(t, read.Fallback())
	Check(t, read.peer.mappings.Close())
	clear(got)
	Check(t, read.perform(Context(t), 0, nil))
	WantError(t, read.Fallback(), local.ErrMappingClosed)
	WantBytes(t, got, Noise(1, mappedSize))
}

package staging

import (
	"github.com/ferry-xfer/ferry/internal/mem/list"
)

// TryMove is Save or Load for extents of one [region.TryMover], and does not block. It reports whether they have been moved.
func TryMove(write bool, extents []list.Extent, memory [][]byte) bool {
	b := newBatches(0)
	defer b.release()
	for p := range pair(extents, memory) {
		b.add(p)
	}
	return extents[0].Region.TryMover.TryMove(write, b.all[0])
}

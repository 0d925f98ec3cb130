package file

import "github.com/ferry-xfer/ferry/store"

// TryMove lets a small transfer that the page cache can serve end within Start. It has the contract of region.TryMover.
func (h *handle) TryMove(write bool, pieces []store.Piece) bool {
	if h.direct != nil || !h.fileSystem.Allows(write, h.flags) || h.check(write) != nil || !h.guard.Acquire() {
		return false
	}
	defer h.guard.Release()
	for _, p := range pieces {
		if !h.fileSystem.Move(write, h.fd, p.Memory, p.Offset) {
			return false
		}
	}
	return true
}

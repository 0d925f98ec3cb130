package collective

import (
	"slices"

	"github.com/ferry-xfer/ferry/internal/group/reduce"
)

// Broadcast copies the root's buf to every other rank's.
func (t *Team) Broadcast(typ reduce.Type, buf []byte, root int) error {
	var data []byte
	if t.rank == root {
		data = buf
	}
	result, err := t.agree(&signature{operation: broadcast, typ: typ, root: root, size: len(buf)}, nil, data, 0)
	switch {
	case err != nil:
		return err
	case result != nil:
		if t.rank != root {
			return t.sticky.move(buf, result)
		}
		return nil
	case len(buf) >= t.size*t.segment:
		// A chain has each rank send only once, but needs enough segments to fill it.
		return t.sendDown(t.chain(root), buf)
	}
	return t.sendDown(t.hostTree(root), buf)
}

func (t *Team) sendDown(tr *tree, buf []byte) error {
	return t.relay(divideUp(len(buf), t.segment), func(rs *requestSet, segment int) {
		if tr.parent != nobody {
			rs.receive(tr.parent, segmentOf(buf, segment, t.segment))
		}
	}, func(rs *requestSet, segment int) {
		for _, child := range slices.Backward(tr.children) {
			rs.send(child, segmentOf(buf, segment, t.segment))
		}
	})
}

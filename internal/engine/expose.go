package engine

import (
	"cmp"

	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
)

// appendFlushes adds a region for each GPU that must be flushed once a card has filled the extents.
func appendFlushes(flushes []*region.Registration, extents []list.Extent) []*region.Registration {
	var flushed uint64 // by ordinal. One beyond the word is flushed for each of its extents
	for _, e := range extents {
		if p := e.Region.Registration; p.Flush != nil && flushed&(1<<p.GPU.Ordinal) == 0 {
			flushes, flushed = append(flushes, p), flushed|1<<p.GPU.Ordinal
		}
	}
	return flushes
}

// flushLater passes a chunk that the card has read, with its hold and its guards, to a worker.
func (l *lane) flushLater(id uint8) {
	c := l.ops[id]
	l.ops[id] = postedOp{}
	l.posted &^= 1 << id
	l.stuck &^= 1 << id
	l.link.workers.Go(func() {
		var err error
		for _, p := range c.flushes {
			err = cmp.Or(err, p.Flush())
		}
		c.guards.Release()
		l.peer.completeSlot(l, id, err)
		c.request.unref(nil)
		l.wake()
	})
}

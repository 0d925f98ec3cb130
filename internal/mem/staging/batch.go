package staging

import (
	"reflect"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/store"
)

// batches sorts pieces into one batch for each call of Move. A store has a batch of its own, unless it is MultiStore.
// Then it shares one with the stores whose Batchers have the same type.
type batches struct {
	all   [][]store.Piece
	index map[any]int // into all, by a region or a Batcher's type

	// Most pieces have the region of the one before, and need no lookup.
	last   *region.Region
	lastAt int
}

var idleBatches = sync.Pool{New: func() any { return &batches{all: make([][]store.Piece, 1), index: make(map[any]int)} }}

// newBatches expects about that many pieces, in one batch.
func newBatches(pieces int) *batches {
	b := idleBatches.Get().(*batches)
	b.all[0] = slices.Grow(b.all[0], pieces)
	return b
}

func (b *batches) add(p pairing) {
	if p.region != b.last {
		b.last, b.lastAt = p.region, b.indexOf(p.region)
	}
	b.all[b.lastAt] = append(b.all[b.lastAt], store.Piece{Batcher: p.region.Batcher, Offset: p.off, Memory: p.memory})
}

func (b *batches) indexOf(r *region.Region) int {
	var key any = r
	if r.MultiStore {
		key = reflect.TypeOf(r.Batcher)
	}
	at, ok := b.index[key]
	if !ok {
		at = len(b.index)
		b.index[key] = at
		if at == len(b.all) {
			b.all = append(b.all, nil)
		}
	}
	return at
}

func (b *batches) move(write bool) error {
	for _, pieces := range b.all[:len(b.index)] {
		if err := pieces[0].Batcher.Move(write, pieces); err != nil {
			return err
		}
	}
	return nil
}

// release clears the batches, so that the pool does not keep the user's memory alive.
func (b *batches) release() {
	for i, pieces := range b.all[:len(b.index)] {
		clear(pieces)
		b.all[i] = pieces[:0]
	}
	clear(b.index)
	b.last = nil
	idleBatches.Put(b)
}

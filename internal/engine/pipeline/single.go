package pipeline

import (
	"context"
	"sync"

	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
)

// This file moves a copy that is a single step between host memory and Batchers, without allocating.

// A single is the two sides of such a copy.
type single struct{ memory, stored view.View }

var singles = sync.Pool{New: func() any { return new(single) }}

// cover returns the sides of a plan, which go back to the pool after use.
func cover(p *plan.Plan) (s *single, write bool) {
	memory, stored, write := p.Dst, p.Src, p.Step == plan.DirectSave
	if write {
		memory, stored = stored, memory
	}
	s = singles.Get().(*single)
	s.memory.Cover(memory, 0, memory.Size())
	s.stored.Cover(stored, 0, stored.Size())
	return s, write
}

func (m *Mover) moveSingle(ctx context.Context, t plan.Transfer) error {
	if err := t.Err(); err != nil {
		return err
	}
	s, write := cover(m.Plan)
	defer singles.Put(s)
	return s.memory.WithMemory(func(memory [][]byte) error {
		if write {
			return s.stored.Save(memory, view.ErrRegionClosed)
		}
		return s.stored.Load(ctx, memory, view.ErrRegionClosed)
	})
}

// TryMove is that of [plan.TryMover].
func (m *Mover) TryMove() (moved bool) {
	s, write := cover(m.Plan)
	defer singles.Put(s)
	memory, ok := s.memory.Acquire()
	if !ok {
		return false
	}
	defer s.memory.Release()
	if !s.stored.Guards.Acquire() {
		return false
	}
	defer s.stored.Guards.Release()
	return staging.TryMove(write, s.stored.Extents, memory)
}

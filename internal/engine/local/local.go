// Package local has the movers for memory that this process or its GPUs can address: its own, or what it has mapped
// of a peer's.
package local

import (
	"context"
	"errors"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A Resolver points a view at where extents of a peer's shares lie in this process, under the guards of the mappings.
type Resolver func(v *view.View, remote []list.Extent) error

// ErrMappingClosed is for a copy that has a [Resolver].
var ErrMappingClosed = errs.New(wire.ErrUnmapped, "it was closed during the copy")

// A step is the two sides of a part of a copy.
type step struct {
	to, from, mapped view.View
	copier           memcopy.Copier
}

var steps = sync.Pool{New: func() any { return new(step) }}

// cover returns the view to copy from, which is valid until the next call.
func (s *step) cover(p *plan.Plan, resolve Resolver, off, n int64) (source *view.View, err error) {
	s.to.Cover(p.Dst, off, n)
	s.from.Cover(p.Src, off, n)
	if resolve == nil {
		return &s.from, nil
	}
	s.to.Guards = append(s.to.Guards, s.from.Guards...)
	return &s.mapped, resolve(&s.mapped, s.from.Extents)
}

// Memcpy copies within host memory, on the caller's goroutine and any idle cores. Moving again allocates nothing.
type Memcpy struct {
	Plan    *plan.Plan
	Resolve Resolver // nil if the source is local

	job      *parallel.Job
	transfer plan.Transfer
}

// Move is that of [plan.Mover].
func (m *Memcpy) Move(_ context.Context, t plan.Transfer) error {
	return m.MoveRange(t, 0, m.Plan.Src.Size())
}

// MoveRange copies the bytes from start to end.
func (m *Memcpy) MoveRange(t plan.Transfer, start, end int64) error {
	m.transfer = t
	if end-start <= parallel.JobPart {
		return m.copyPart(start, end-start)
	}
	if m.job == nil {
		m.job = parallel.NewJob(m.copyPart)
	}
	return m.job.Run(start, end)
}

func (m *Memcpy) copyPart(start, size int64) error {
	s := steps.Get().(*step)
	defer steps.Put(s)
	for off, end := start, start+size; off < end; {
		n := plan.StepLimit{Bytes: end - off, Extents: wire.MaxExtents}.At(m.Plan.Dst, m.Plan.Src, off)
		if err := m.copyStep(s, off, n); err != nil {
			return err
		}
		off += n
	}
	m.transfer.Advance(size)
	return m.transfer.Err()
}

func (m *Memcpy) copyStep(s *step, off, n int64) error {
	source, err := s.cover(m.Plan, m.Resolve, off, n)
	if err != nil {
		return err
	}
	to, ok := s.to.Acquire()
	if !ok {
		return view.ErrRegionClosed
	}
	defer s.to.Release()
	from, ok := source.Acquire()
	if !ok {
		return closedError(m.Resolve)
	}
	defer source.Release()
	return s.to.LocateFault(source.LocateFault(s.copier.Copy(to, from, m.Plan.Mode)))
}

func closedError(resolve Resolver) error {
	if resolve != nil {
		return ErrMappingClosed
	}
	return view.ErrRegionClosed
}

// lockFrom is the size from which a copy has the GPU page-lock its host regions.
const lockFrom = 1 << 20

// A GPU's steps dwarf the wait for each, and are so many that some are prepared while others move.
var deviceLimit = plan.StepLimit{Bytes: 32 << 20, Extents: 4096}

// Device has a GPU make the copy.
type Device struct {
	Plan    *plan.Plan
	Resolve Resolver // nil if the source is local
}

// Move is that of [plan.Mover].
func (d Device) Move(ctx context.Context, t plan.Transfer) error {
	p := d.Plan
	return parallel.Each(ctx, plan.Width, deviceLimit.Steps(p.Dst, p.Src), func(_ context.Context, r list.ByteRange) error {
		s := steps.Get().(*step)
		defer steps.Put(s)
		source, err := s.cover(p, d.Resolve, r.Off, r.Len)
		switch {
		case err != nil:
		case d.Resolve != nil:
			err = FromMapping(&s.to, source.Extents)
		default:
			s.to.Guards = append(s.to.Guards, source.Guards...)
			err = DeviceCopy(&s.to, source, p.Src.Size() >= lockFrom, view.ErrRegionClosed)
		}
		if err == nil {
			t.Advance(r.Len)
		}
		return err
	})
}

// DeviceCopy has a GPU fill a view, under that view's guards. It returns errClosing if one of them is closing.
func DeviceCopy(to, from *view.View, lock bool, errClosing error) error {
	if !to.Guards.Acquire() {
		return errClosing
	}
	defer to.Guards.Release()
	return to.LocateFault(from.LocateFault(staging.DeviceCopy(to.Extents, from.Extents, lock)))
}

// FromMapping is DeviceCopy from another process's GPU memory, which its importer keeps mapped during the call.
func FromMapping(to *view.View, mapped []list.Extent) error {
	if !to.Guards.Acquire() {
		return view.ErrRegionClosed
	}
	defer to.Guards.Release()
	err := staging.DeviceCopy(to.Extents, mapped, false)
	if errors.Is(err, errs.ErrClosed) {
		return ErrMappingClosed
	}
	return err
}

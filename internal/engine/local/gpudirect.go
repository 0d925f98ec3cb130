package local

import (
	"cmp"
	"context"
	"errors"
	"reflect"

	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
)

var errMixed = errors.New("some pieces are not between GPU memory and a file that uses GPUDirect Storage")

// GPUDirect has files' storage reach GPU memory by itself, and stages whatever that leaves.
type GPUDirect struct{ Plan *plan.Plan }

// Move is that of [plan.Mover].
func (g GPUDirect) Move(ctx context.Context, t plan.Transfer) error {
	return parallel.Each(ctx, plan.Width, deviceLimit.Steps(g.Plan.Dst, g.Plan.Src), func(ctx context.Context, r list.ByteRange) error {
		s := steps.Get().(*step)
		defer steps.Put(s)
		left, err := g.moveDirectly(ctx, t, s, r)
		if err != nil || len(left) == 0 {
			return err
		}
		return stage(ctx, t, s, g.Plan.Dst.Cut(left...), g.Plan.Src.Cut(left...))
	})
}

// moveDirectly returns the parts of a step that it has not moved.
func (g GPUDirect) moveDirectly(ctx context.Context, t plan.Transfer, s *step, r list.ByteRange) (left []list.ByteRange, err error) {
	s.to.Cover(g.Plan.Dst, r.Off, r.Len)
	s.from.Cover(g.Plan.Src, r.Off, r.Len)
	s.to.Guards = append(s.to.Guards, s.from.Guards...)
	if !s.to.Guards.Acquire() {
		return nil, view.ErrRegionClosed
	}
	defer s.to.Guards.Release()

	files, gpus := s.from.Extents, s.to.Extents
	if g.Plan.ToFiles {
		files, gpus = gpus, files
	}
	pieces, offsets, why := pairUp(files, gpus, r.Off)
	if len(pieces) > 0 {
		why = cmp.Or(pieces[0].File.MoveGPU(ctx, g.Plan.ToFiles, pieces), why)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if why != nil {
		t.FellBack(why)
	}

	var moved int64
	at := r.Off
	leaveUpTo := func(end int64) {
		if at < end {
			left = append(left, list.ByteRange{Off: at, Len: end - at})
		}
	}
	for i, p := range pieces {
		if p.Moved > 0 {
			leaveUpTo(offsets[i] + p.Skip)
			at, moved = offsets[i]+p.Skip+p.Moved, moved+p.Moved
		}
	}
	leaveUpTo(r.Off + r.Len)
	t.Advance(moved)
	return left, nil
}

// pairUp cuts two sides wherever either has a break, and returns each piece's offset in the copy too. It uses gpus up.
func pairUp(files, gpus []list.Extent, off int64) (pieces []region.GPUPiece, offsets []int64, whyNotAll error) {
	for _, f := range files {
		for f.Len > 0 {
			g := &gpus[0]
			p := region.GPUPiece{File: f.Region.GPUDirect, GPU: g.Region.GPU, FileOff: f.Off, GPUOff: g.Off, Len: min(f.Len, g.Len)}
			switch last := len(pieces) - 1; {
			case p.Len == 0:
			case p.File == nil || p.GPU == nil || (last >= 0 && reflect.TypeOf(p.File) != reflect.TypeOf(pieces[0].File)):
				whyNotAll = errMixed
			case last >= 0 && offsets[last]+pieces[last].Len == off && continues(&pieces[last], &p):
				pieces[last].Len += p.Len
			default:
				pieces, offsets = append(pieces, p), append(offsets, off)
			}
			f.Off, f.Len, g.Off, g.Len, off = f.Off+p.Len, f.Len-p.Len, g.Off+p.Len, g.Len-p.Len, off+p.Len
			if g.Len == 0 {
				gpus = gpus[1:]
			}
		}
	}
	return pieces, offsets, whyNotAll
}

func continues(p, next *region.GPUPiece) bool {
	return p.File == next.File && p.GPU == next.GPU && p.FileOff+p.Len == next.FileOff && p.GPUOff+p.Len == next.GPUOff
}

// stage copies between lists through one staging buffer.
func stage(ctx context.Context, t plan.Transfer, s *step, dst, src *list.List) error {
	buffer := staging.Get()
	defer staging.Put(buffer)
	for r := range (plan.StepLimit{Bytes: int64(len(buffer)), Extents: deviceLimit.Extents}).Steps(dst, src) {
		s.to.Cover(dst, r.Off, r.Len)
		s.from.Cover(src, r.Off, r.Len)
		memory := [][]byte{buffer[:r.Len]}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := s.from.Load(ctx, memory, view.ErrRegionClosed); err != nil {
			return err
		}
		if err := s.to.Save(memory, view.ErrRegionClosed); err != nil {
			return err
		}
		t.Advance(r.Len)
	}
	return nil
}

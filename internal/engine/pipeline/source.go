package pipeline

import (
	"context"
	"io"

	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
)

// A source reads a range of any list, from start to end. An extent of an object is one stream however
// many steps it takes, so that a long request needs only a small buffer.
type source struct {
	ctx       context.Context
	mover     *Mover
	list      *list.List
	off, left int64
	view      *view.View

	stream     io.ReadCloser
	streamed   *region.Region // whose guard is held while the stream is open
	streamLeft int64
}

func (m *Mover) newSource(ctx context.Context, l *list.List, s list.ByteRange) *source {
	return &source{ctx: ctx, mover: m, list: l, off: s.Off, left: s.Len, view: views.Get().(*view.View)}
}

// next returns how many bytes, up to most, the next step takes.
func (s *source) next(most int64) (int64, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	if s.stream == nil && s.list.ExtentAt(s.off, 1).Region.Object != nil {
		if err := s.openStream(s.list.ExtentAt(s.off, s.left)); err != nil {
			return 0, err
		}
	}
	if s.stream != nil {
		return min(most, s.streamLeft), nil
	}
	return s.list.Fit(s.off, min(most, s.left), s.mover.Plan.Limit.Extents), nil
}

func (s *source) openStream(e list.Extent) error {
	if !e.Region.Guard.Acquire() {
		return view.ErrRegionClosed
	}
	stream, err := e.Region.Object.Get(s.ctx, e.Off, e.Len)
	if err != nil {
		e.Region.Guard.Release()
		return err
	}
	s.stream, s.streamed, s.streamLeft = stream, e.Region, e.Len
	return nil
}

func (s *source) closeStream() {
	if s.stream != nil {
		_ = s.stream.Close()
		s.streamed.Guard.Release()
		s.stream = nil
	}
}

func (s *source) take(n int64) list.ByteRange {
	s.off, s.left = s.off+n, s.left-n
	return list.ByteRange{Off: s.off - n, Len: n}
}

// fill takes a step by reading it into memory, which is one piece if the list is a peer's.
func (s *source) fill(memory [][]byte, n int64) error {
	step := s.take(n)
	switch {
	case s.mover.Plan.Direction == plan.Read:
		return s.mover.Peer.Read(s.ctx, memory[0], s.list.Cut(step))
	case s.stream == nil:
		s.view.Cover(s.list, step.Off, n)
		return s.view.Load(s.ctx, memory, view.ErrRegionClosed)
	}
	for _, piece := range memory {
		if err := staging.ReadFull(s.stream, piece); err != nil {
			return err
		}
	}
	s.streamLeft -= n
	if s.streamLeft == 0 {
		s.closeStream()
	}
	return nil
}

// withMemory takes a step of a list of host memory, by calling use with it.
func (s *source) withMemory(n int64, use func([][]byte) error) error {
	s.view.Cover(s.list, s.take(n).Off, n)
	return s.view.WithMemory(use)
}

func (s *source) Read(p []byte) (int, error) {
	if s.left == 0 {
		return 0, io.EOF
	}
	n, err := s.next(int64(len(p)))
	if err == nil && n > 0 {
		err = s.fill([][]byte{p[:n]}, n)
	}
	if err != nil {
		return 0, err
	}
	return int(n), nil
}

func (s *source) close() {
	s.closeStream()
	views.Put(s.view)
}

package gds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/driver/cufile"
	"github.com/ferry-xfer/ferry/internal/mem/region"
)

// maxIO is the size of cuFile's buffers on the GPU. The parts of a long piece are also in flight together.
const maxIO = 1 << 20

var (
	errClosed = errors.New("the file or the GPU memory has been closed")
	errShort  = errors.New("cuFile has failed to move some bytes")
)

// A move is one call of MoveGPU.
type move struct {
	write  bool
	queues []*queue
	why    error // the first reason for staging
}

// A queue is the I/O of one GPU.
type queue struct {
	driver *cufile.Driver
	gpu    *gpu
	do     func(func() error) error
	ios    []cufile.IO
	pieces []*region.GPUPiece // one for each of ios
}

// MoveGPU is that of [region.GPUDirect].
func (*handle) MoveGPU(ctx context.Context, write bool, pieces []region.GPUPiece) error {
	var files, memories guard.Set
	for _, p := range pieces {
		files.Add(&p.File.(*handle).guard)
		memories.Add(p.GPU.Guard)
	}
	guards := slices.Concat(files, memories)
	if !guards.Acquire() {
		return errClosed
	}
	defer guards.Release()

	m := move{write: write}
	for i := range pieces {
		if err := m.add(&pieces[i]); err != nil {
			m.leave(&pieces[i], err)
		}
	}
	for _, q := range m.queues {
		err := q.run(ctx, write)
		for i, io := range q.ios {
			if p := q.pieces[i]; !io.Done {
				p.Moved = 0
				if ctx.Err() == nil {
					m.leave(p, cmp.Or(err, errShort))
				}
			}
		}
	}
	return m.why
}

// A stagedError says why some bytes are left to the caller.
type stagedError struct{ cause error }

func (e stagedError) Error() string {
	return "host buffers stand in for GPUDirect Storage: " + e.cause.Error()
}

func (m *move) leave(p *region.GPUPiece, cause error) {
	var why error = stagedError{cause}
	p.File.(*handle).fallback.Store(&why)
	m.why = cmp.Or(m.why, why)
}

// add queues the aligned part of a piece. It returns why that is not all of it.
func (m *move) add(p *region.GPUPiece) error {
	h := p.File.(*handle)
	if err := h.register(); err != nil {
		return err
	}
	if (m.write && !h.direct.Writable) || (!m.write && !h.direct.Readable) {
		return errors.New("the file is not open for that")
	}
	unit, address := h.direct.Unit, p.GPU.Address+uintptr(p.GPUOff)
	skip := -p.FileOff & (unit - 1)
	size := (p.Len - skip) &^ (unit - 1)
	if size <= 0 || (address+uintptr(skip))%gpuPage != 0 {
		return unalignedError(unit)
	}
	memory, err := memoryOf(h.driver, p.GPU)
	if err != nil {
		return err
	}
	if memory.unpinned != nil {
		h.fallback.Store(&memory.unpinned)
	}

	q := m.queueOf(h.driver, memory.gpu, p.GPU)
	for off, end := skip, skip+size; off < end; off += maxIO {
		first := address + uintptr(off)
		base := cmp.Or(memory.base, first)
		q.ios = append(q.ios, cufile.IO{File: h.registered, FileOff: p.FileOff + off, Base: base, Off: int64(first - base), Size: min(end-off, maxIO)})
		q.pieces = append(q.pieces, p)
	}
	p.Skip, p.Moved = skip, size
	if size < p.Len {
		return unalignedError(unit)
	}
	return nil
}

// An unalignedError has the alignment that a file needs.
type unalignedError int64

func (e unalignedError) Error() string {
	return fmt.Sprintf("some pieces' file offsets, lengths or GPU addresses are not multiples of %d", int64(e))
}

func (m *move) queueOf(driver *cufile.Driver, g *gpu, memory *region.GPUMemory) *queue {
	for _, q := range m.queues {
		if q.gpu == g {
			return q
		}
	}
	q := &queue{driver: driver, gpu: g, do: memory.Do}
	m.queues = append(m.queues, q)
	return q
}

// run makes the I/O a batch at a time, until ctx ends or a batch fails.
func (q *queue) run(ctx context.Context, write bool) error {
	select {
	case q.gpu.slots <- struct{}{}:
		defer func() { <-q.gpu.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	return q.do(func() error {
		batch, err := q.gpu.takeBatch(q.driver)
		if err != nil {
			return err
		}
		for ios := range slices.Chunk(q.ios, batch.Size()) {
			if ctx.Err() != nil {
				break
			}
			if err := batch.Run(write, ios); err != nil {
				return err // it has been destroyed
			}
		}
		q.gpu.idle <- batch
		return nil
	})
}

package safetensors

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/weights/shard"
	"github.com/ferry-xfer/ferry/weights"
)

const (
	// stepSize bounds the bytes of one step of a read, and so the scratch memory.
	stepSize = 256 << 20
	// A gap of up to this size costs less to read than another request does.
	fileGap, objectGap = 4 << 10, 1 << 20
)

// Read fills a rank's shards straight from the checkpoint. A mismatch of name, shape or dtype is an error that names the tensor, before
// a byte moves. After any other failure the shards' bytes are unspecified.
//
// It reads only those shards' bytes, but for short gaps between them: a split by columns of an object reads the whole rows.
func (c *Checkpoint) Read(ctx context.Context, into weights.Model) error {
	r := reader{Checkpoint: c, stepSize: stepSize}
	if err := r.read(ctx, into); err != nil {
		return fmt.Errorf("read checkpoint: %w", err)
	}
	return nil
}

type reader struct {
	*Checkpoint
	stepSize int64
	scratch  *ferry.Region
}

func (r *reader) read(ctx context.Context, into weights.Model) error {
	layout, err := layoutOf(into)
	if err != nil {
		return err
	}
	plan, err := shard.NewPlan(layout, r.index, 0)
	if err := cmp.Or(err, r.index.CheckTies(layout)); err != nil {
		return err
	}
	defer r.freeScratch()
	for off, n := int64(0), r.stepSize; off < layout.Size(); {
		n = min(n, r.stepSize, layout.Size()-off)
		read := plan.Reads(off, n)[0]
		s := r.stepFor(read.Src)
		if s.size > r.stepSize {
			n /= 2
			continue
		}
		if err := r.move(ctx, listOf(into.Buffers, read.Dst), s); err != nil {
			return err
		}
		off, n = off+n, 2*n
	}
	return nil
}

// A step is some ranges of the files. If they are read with their gaps, they pass through scratch memory.
type step struct {
	// fetched is what is read from the files, and has size bytes.
	fetched []shard.Range
	size    int64
	// wanted is where the ranges lie in those bytes.
	wanted []shard.Range
}

// stepFor takes ranges of the checkpoint's packed bytes.
func (r *reader) stepFor(packed []shard.Range) (s step) {
	gap := int64(fileGap)
	if r.bucket != nil {
		gap = objectGap
	}
	if r.isLoaded {
		gap = 0
	}
	for _, p := range packed {
		// A range of several pieces lies in one tensor, which is all in one place.
		for _, in := range r.layout.Memory(p.Offset, p.Size) {
			in.Stride, in.Count = p.Stride, p.Count
			s.add(in, gap)
		}
	}
	return s
}

func (s *step) add(in shard.Range, gap int64) {
	wanted := shard.Range{Offset: s.size, Size: in.Size, Stride: in.Size, Count: in.Count}
	if in.Count > 1 && in.Stride-in.Size <= gap {
		wanted.Stride, in.Size, in.Count = in.Stride, int64(in.Count-1)*in.Stride+in.Size, 1
	}
	if n := len(s.fetched); n > 0 && in.Count == 1 && s.fetched[n-1].Count == 1 && s.fetched[n-1].Buffer == in.Buffer {
		last := &s.fetched[n-1]
		if between := in.Offset - last.Offset - last.Size; between >= 0 && between <= min(gap, fileGap) {
			wanted.Offset += between
			last.Size += between + in.Size
			s.size, s.wanted = s.size+between+in.Size, append(s.wanted, wanted)
			return
		}
	}
	s.size, s.fetched, s.wanted = s.size+in.Size*int64(in.Count), append(s.fetched, in), append(s.wanted, wanted)
}

func (r *reader) move(ctx context.Context, dst ferry.List, s step) (err error) {
	src := listOf(r.files, s.fetched)
	if s.size > dst.Size() {
		if r.scratch == nil || r.scratch.Size() < s.size {
			r.freeScratch()
			r.scratch, err = r.agent.Alloc(s.size)
			if err != nil {
				return err
			}
		}
		if err := r.agent.Copy(ctx, r.scratch.Range(0, s.size), src, ferry.CopyOptions{}); err != nil {
			return err
		}
		src = listOf([]*ferry.Region{r.scratch}, s.wanted)
	}
	return r.agent.Copy(ctx, dst, src, ferry.CopyOptions{})
}

func (r *reader) freeScratch() {
	if r.scratch != nil {
		_ = r.scratch.Close() // only memory
	}
}

func listOf(regions []*ferry.Region, ranges []shard.Range) ferry.List {
	lists := make([]ferry.List, len(ranges))
	for i, r := range ranges {
		lists[i] = regions[r.Buffer].Strided(r.Offset, r.Size, r.Stride, r.Count)
	}
	return ferry.Concat(lists...)
}

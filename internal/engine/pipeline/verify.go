package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
	"github.com/ferry-xfer/ferry/store"
)

// verify checks the objects that a local copy has read in several requests. An MD5 or SHA cannot be taken from
// those, so the store reads back from dst what it has not hashed.
func verify(ctx context.Context, c plan.Child, width int) error {
	// A user's store need not give back what it was given.
	if slices.ContainsFunc(c.Dst.Regions(), func(r *region.Region) bool { return r.Kind == region.Stored && r.Batcher == nil }) {
		return nil
	}
	return parallel.Each(ctx, width, longObjects(c.Src), func(ctx context.Context, s list.ByteRange) error {
		verifier := c.Src.ExtentAt(s.Off, 1).Region.Object.(store.Verifier)
		err := verifier.Verify(ctx, io.NewSectionReader(listReader{ctx, c.Dst}, s.Off, s.Len), s.Len)
		// A file that is open only for writing has no copy to read back, nor have pieces that were written over.
		if errors.Is(err, store.ErrWriteOnly) || err != nil && !errors.Is(err, errReadBack) && overlapsItself(c.Dst) {
			return ctx.Err()
		}
		return err
	})
}

// longObjects yields where src has more than one request's worth of an object, in order from its start.
func longObjects(src *list.List) iter.Seq[list.ByteRange] {
	return func(yield func(list.ByteRange) bool) {
		for off := int64(0); off < src.Size(); {
			e := src.ExtentAt(off, src.Size()-off)
			if _, ok := e.Region.Object.(store.Verifier); ok && e.Off == 0 {
				part, _ := e.Region.Object.Parts(src.Size())
				if e.Len > part && !yield(list.ByteRange{Off: off, Len: e.Len}) {
					return
				}
			}
			off += e.Len
		}
	}
}

var errReadBack = errors.New("cannot read the copy back to check it")

// A listReader reads a local list.
type listReader struct {
	ctx  context.Context
	list *list.List
}

func (r listReader) ReadAt(p []byte, off int64) (done int, err error) {
	var v view.View
	for done < len(p) && r.ctx.Err() == nil {
		at := off + int64(done)
		n := r.list.Fit(at, int64(len(p)-done), wire.MaxExtents)
		v.Cover(r.list, at, n)
		if err := v.Load(r.ctx, [][]byte{p[done:][:n]}, view.ErrRegionClosed); err != nil {
			return done, fmt.Errorf("%w: %w", errReadBack, err)
		}
		done += int(n)
	}
	return done, r.ctx.Err()
}

func overlapsItself(l *list.List) bool {
	extents := l.AppendExtents(nil, 0, l.Size())
	slices.SortFunc(extents, func(a, b list.Extent) int {
		return cmp.Or(cmp.Compare(a.Region.Serial, b.Region.Serial), cmp.Compare(a.Off, b.Off))
	})
	for i := 1; i < len(extents); i++ {
		if before, e := extents[i-1], extents[i]; e.Region == before.Region && e.Off < before.Off+before.Len {
			return true
		}
	}
	return false
}

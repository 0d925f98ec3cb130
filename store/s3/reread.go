package s3

import (
	"context"
	"io"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/store"
)

const (
	// rereadBuffer is large because each read of a copy may be a round trip.
	rereadBuffer      = 4 << 20
	rereadConcurrency = 4
)

var _ store.Verifier = (*object)(nil)

// Verify implements [store.Verifier]. It reads only the ranges that ctx's transfer has not hashed: those that an
// earlier transfer copied, and those whose MD5 or SHA could not be taken from parallel GETs.
func (o *object) Verify(ctx context.Context, copied io.ReaderAt, size int64) error {
	r := store.Snapshot(ctx, o, &readState{version: o.version.Load()})
	if !o.bucket.checksumsDown || r.inOneGet.Load() {
		return nil
	}
	whole, err := o.summarize(ctx, r.version)
	if err != nil || !whole.isUsable() {
		return o.failed(ctx, "read", err)
	}
	if size < whole.size {
		return nil
	}
	gaps := slices.Values(r.digests.gaps(whole.size, whole.partSize))
	return o.failed(ctx, "read", parallel.Each(ctx, rereadConcurrency, gaps, func(ctx context.Context, g gap) error {
		s := &stream{ctx: ctx, object: o, readState: r, off: g.off, left: g.size}
		return s.reread(copied)
	}))
}

func (s *stream) reread(copied io.ReaderAt) error {
	err := s.verifyWithOthers()
	buffer := make([]byte, min(s.left, rereadBuffer))
	for err == nil && s.left > 0 {
		next := buffer[:min(s.left, rereadBuffer)]
		if n, err := copied.ReadAt(next, s.off); n < len(next) {
			return err
		}
		err = s.advance(next)
	}
	return err
}

package s3

import (
	"context"
	"io"

	"github.com/ferry-xfer/ferry/internal/region"
)

// rereadBuffer is large because each read of a copy may be a round trip.
const rereadBuffer = 8 << 20

var _ region.Verifier = (*object)(nil)

// Verify implements [region.Verifier].
func (o *object) Verify(ctx context.Context, copied io.ReaderAt) error {
	if !o.bucket.checksumsDown {
		return nil
	}
	s := &stream{ctx: ctx, object: o, reading: &reading{version: o.version.Load()}, left: o.size}
	err := s.verifyWithOthers()
	buffer := make([]byte, min(o.size, rereadBuffer))
	for err == nil && s.left > 0 && len(s.verifiers) > 0 {
		next := buffer[:min(s.left, rereadBuffer)]
		if n, err := copied.ReadAt(next, s.off); n < len(next) {
			return err
		}
		err = s.advance(next)
	}
	return o.failed(ctx, "read", err)
}

package tree

import (
	"context"
	"crypto/sha256"
	"io"
	"iter"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
)

const (
	// MaxHoles is the most holes that the files of one batch have together.
	MaxHoles = 16384
	// ResumeAbove is the size above which a file's interrupted copy is kept.
	ResumeAbove = 64 << 20
	// KeptFor is how long that waits to be resumed.
	KeptFor = 7 * 24 * time.Hour

	// digestBuffer is large because each read of an object is a request.
	digestBuffer = 8 << 20
)

// A Range is some adjacent bytes of a file.
type Range struct{ Offset, Size int64 }

// End returns the offset after the last byte.
func (r Range) End() int64 { return r.Offset + r.Size }

// Missing yields the ranges of a file that a copy has to write: those from Resume on that are not holes.
func (e Entry) Missing() iter.Seq[Range] {
	return func(yield func(Range) bool) {
		at := e.Resume
		for _, hole := range e.Holes {
			if at < hole.Offset && !yield(Range{at, hole.Offset - at}) {
				return
			}
			at = max(at, hole.End())
		}
		if at < e.Size {
			yield(Range{at, e.Size - at})
		}
	}
}

// Digest returns the SHA-256 of a file's bytes.
func Digest(ctx context.Context, file io.ReaderAt, size int64) (string, error) {
	sum, buffer := sha256.New(), make([]byte, min(size, digestBuffer))
	for at := int64(0); at < size; at += digestBuffer {
		part := buffer[:min(size-at, digestBuffer)]
		if err := ctx.Err(); err != nil {
			return "", err
		}
		if n, err := file.ReadAt(part, at); n < len(part) {
			return "", err
		}
		sum.Write(part)
	}
	return string(sum.Sum(nil)), nil
}

// AwaitTick is for a source whose times may be as coarse as tick. It waits until a further change would give the
// file another time, since a change that kept the time would be skipped by every later copy.
func AwaitTick(ctx context.Context, modified time.Time, tick time.Duration) {
	if age := time.Since(modified); modified.Nanosecond() == 0 && age.Abs() < tick {
		clock.Sleep(ctx, tick-age)
	}
}

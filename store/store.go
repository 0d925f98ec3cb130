// Package store is the contract between Ferry and its storage back ends.
package store

import (
	"context"
	"io"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// A Batcher is a store that is read and written anywhere, many pieces at a time.
type Batcher interface {
	// Move reads or writes every piece, of this store and others of its kind: files, or devices. Whatever the result, it
	// returns only once nothing touches their memory.
	Move(write bool, pieces []Piece) error
}

// ErrWriteOnly is why a [Batcher] cannot read a file that it can write.
var ErrWriteOnly = errs.New(errs.ErrDenied, "it is open only for writing")

// A Piece pairs memory with as many bytes of a store.
type Piece struct {
	Batcher Batcher
	Offset  int64
	Memory  []byte
}

// An Object is a store across a network, which is read in long ranges and written only whole.
type Object interface {
	// Parts returns the size of the parts in which to move n bytes, and how many to move at once.
	Parts(n int64) (size int64, width int)
	// Get returns a stream of exactly n bytes, which never ends early with io.EOF. All streams are of one
	// version: see Pin. A Read touches memory only until it returns, which the end of ctx makes it do.
	Get(ctx context.Context, off, n int64) (io.ReadCloser, error)
	// Replace makes the content the whole object, or else leaves it as it was.
	Replace(ctx context.Context, content Content) error
}

// Content is what an object is replaced with.
type Content struct {
	Size        int64
	Concurrency int // how many parts to send at once
	// Open returns n of the bytes. Once Replace returns, each reader has been closed and none of these
	// functions is called.
	Open func(ctx context.Context, off, n int64) io.ReadCloser
	// Sent is told of each part that the store has accepted.
	Sent func(n int64)
	// Warn is told of what a failure leaves behind.
	Warn func(error)
	// MustWait has a cancelled Replace wait until it can no longer land, as a peer's write must.
	MustWait bool
}

// A Verifier is an [Object] that can check a whole copy of itself, if its store has a checksum. A copy whose size is
// less than the object's is not checked.
type Verifier interface {
	Verify(ctx context.Context, copied io.ReaderAt, size int64) error
}

type snapshotKey struct{}

// WithSnapshot returns a context for one run, which keeps to one version of each object. Transfers that start from
// such a context count as that one.
func WithSnapshot(ctx context.Context) context.Context {
	if ctx.Value(snapshotKey{}) != nil {
		return ctx
	}
	return context.WithValue(ctx, snapshotKey{}, new(sync.Map))
}

// Snapshot returns the version of an object that was current when the run first asked.
func Snapshot[V any](ctx context.Context, o Object, current V) V {
	pins, ok := ctx.Value(snapshotKey{}).(*sync.Map)
	if !ok {
		return current
	}
	pinned, _ := pins.LoadOrStore(o, current)
	return pinned.(V)
}

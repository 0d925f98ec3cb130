// Package store is the contract for stores that need more than ReadAt and WriteAt.
//
// Any ferry.Store can be attached as a region. Ferry then calls it one range at a time, with staging buffers. A store
// that is also a [Provider] is called as a [Batcher] or an [Object] instead, and is given the user's own memory. In
// return it must stop using that memory when each call returns, since the user may then free it.
//
// Every method may be called from many goroutines at once, and may block. Ferry asks only for ranges within the
// store's Size, and calls Close after its other calls have returned. An error reaches the caller of the copy. It
// should wrap one of Ferry's kinds if one fits, such as ferry.ErrNotFound.
//
// Package storetest checks a store against this contract. Later releases may add fields to the structs here, so
// name the fields in their literals. The interfaces will not gain methods.
package store

import (
	"context"
	"io"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// A Provider is a ferry.Store that has a faster way in than ReadAt and WriteAt.
type Provider interface {
	// Capabilities is called by Attach. Its result holds until the store is closed.
	Capabilities() Capabilities
}

// Capabilities say how Ferry calls a store. Set either Batcher or Object. With neither, the store is used through
// ReadAt and WriteAt, and the other fields are ignored.
type Capabilities struct {
	// Self is the store that is attached, and must be comparable, as a pointer is. If it is another value, Ferry
	// uses ReadAt and WriteAt. So a type that embeds a Provider, to encrypt or count its bytes, is not bypassed.
	Self any

	// Path names the kind of store in ferry.Stats and in the labels of metrics, such as "gcs". It is 1 to 16
	// lower-case letters, digits and underscores. It may not be "none", "local", "mapped", "cuda" or a transport's name.
	// Use a constant: a process may have 32 paths, and Attach refuses more with ferry.ErrLimit.
	Path string

	// ReadOnly makes Ferry refuse writes with ferry.ErrDenied. Whether the store has WriteAt does not matter.
	ReadOnly bool

	// Batcher is set for a store that can be read and written at any offset.
	Batcher Batcher
	// MultiStore, if it is the Batcher again, lets one Move have the pieces of several stores: those that set it too, and
	// whose Batchers have the same dynamic type. Otherwise Move gets only its own store's pieces. So a store that
	// takes another's Capabilities and wraps its Batcher can pass every piece on as it is.
	MultiStore Batcher
	// Queued says that Move hands its pieces to a device's queue, and does not copy them on its own thread. A local
	// copy then makes one large call at a time, in place of several smaller ones at once.
	Queued bool

	// Object is set for a store that is read as streams and written only whole.
	Object Object
}

// A Batcher reads and writes many pieces in one call.
type Batcher interface {
	// Move copies each piece from its store into its memory, or the other way if write is set. There is at least one
	// piece, and they may be moved in any order.
	//
	// It returns nil only if every byte has been moved, and a later read would return what was written. A read past
	// the end of the stored bytes is an error that wraps ferry.ErrRange.
	//
	// The caller owns the slice and the memory. Move may change the slice, but a write does not change the memory. Even
	// if it fails, Move returns only once nothing uses either, and it retains neither. It cannot be cancelled, so
	// cancelling a copy or closing a region waits for it.
	//
	// If the memory maps a file that has been truncated, Go code that touches it crashes. A system call returns EFAULT.
	Move(write bool, pieces []Piece) error
}

// A Piece pairs memory with as many bytes of a store.
type Piece struct {
	// Batcher is that of the piece's store, for [Capabilities.MultiStore]. If it has another type than the receiver of
	// Move, it is a wrapper's, and the piece is the receiver's.
	Batcher Batcher
	Offset  int64  // in that store
	Memory  []byte // of any alignment
}

// ErrWriteOnly is what a [Batcher] that can only be written returns for a read. It wraps ferry.ErrDenied. Ferry reads
// a destination back for a [Verifier], and leaves the check out on this error.
var ErrWriteOnly = errs.New(errs.ErrDenied, "it is open only for writing")

// An Object is read in long ranges and written only whole, usually across a network.
type Object interface {
	// Parts returns the size of the parts in which to read a copy of n bytes, and how many requests to have in flight.
	// Both are positive, even if n is 0. It does not block.
	Parts(n int64) (size int64, concurrency int)

	// Get returns a stream of the n bytes at off. The caller closes it. If the object ends before they do, Get or
	// Read returns an error that wraps ferry.ErrRange. The Gets of one transfer read one version: see [Snapshot].
	//
	// Read does not retain its buffer. Get and Read return promptly once ctx ends. If the buffer maps a file
	// that has been truncated, touching it panics. Ferry recovers and calls Close, so Read should unlock with defer.
	Get(ctx context.Context, off, n int64) (io.ReadCloser, error)

	// Replace makes the content the whole object, which then ends where the content does. It returns nil only once a
	// later Get would see the new bytes. After an error, the object is the old one or the whole new one.
	//
	// Before it returns, even with an error, it closes every reader that it has opened. After that nothing uses them or
	// calls the content's functions. Beware that net/http can read a request's body after the request has returned.
	//
	// It returns promptly once ctx ends, but see [Content.MustWait].
	Replace(ctx context.Context, content Content) error
}

// Content is what an [Object] is replaced with. Its functions are never nil, and are safe for concurrent use.
type Content struct {
	// Size is the number of bytes. It may be less than the store's Size, or 0.
	Size int64
	// Concurrency is how many parts to send at once. It is at least 1.
	Concurrency int

	// Open returns a reader of the n bytes at off. Use it from one goroutine at a time, and close it exactly once. A range
	// may be opened again, for a retry or a checksum. Pass Replace's ctx, or one derived from it. If a Read fails, Replace
	// returns an error that wraps the Read's.
	Open func(ctx context.Context, off, n int64) io.ReadCloser
	// Sent reports that the store has accepted n more bytes, for ferry.Stats. Report each byte at most once.
	Sent func(n int64)
	// Warn reports what a failed Replace leaves behind, such as an upload that it could not abort.
	Warn func(error)

	// MustWait concerns a Replace that is cancelled after it has sent a request that could replace the object. If it is
	// set, as for a peer's write, Replace waits for that request's outcome. Otherwise it may call Warn and return,
	// provided that the request cannot overwrite a later Replace. Always waiting is correct.
	MustWait bool
}

// A Verifier is an [Object] that can check a download against a checksum of the whole object.
type Verifier interface {
	// Verify is called after a local copy has read the object from its start, in several parts, into memory or
	// Batchers. copied reads those size bytes back, until Verify returns. ctx has the same [Snapshot] as the copy's Gets.
	//
	// An error fails the copy. Return nil if there is no checksum, or size is less than the object's.
	Verify(ctx context.Context, copied io.ReaderAt, size int64) error
}

type snapshotKey struct{}

// WithSnapshot returns a context in which [Snapshot] keeps to one version of each object. If ctx is already such a
// context, it is returned. Ferry calls it for each transfer, so a store needs it only in its tests.
func WithSnapshot(ctx context.Context) context.Context {
	if ctx.Value(snapshotKey{}) != nil {
		return ctx
	}
	return context.WithValue(ctx, snapshotKey{}, new(sync.Map))
}

// Snapshot lets the Gets of one transfer agree on a version, so that a copy does not mix the bytes of two. It returns the
// value of current from the transfer's first call for o. If that version is gone, Get should return ferry.ErrRevoked.
//
// o must be comparable, and V the same in each call for it. Outside a transfer, and when serving a peer's read, Snapshot
// returns current.
func Snapshot[V any](ctx context.Context, o Object, current V) V {
	versions, ok := ctx.Value(snapshotKey{}).(*sync.Map)
	if !ok {
		return current
	}
	first, _ := versions.LoadOrStore(o, current)
	version, _ := first.(V) // a nil interface value fails the assertion
	return version
}

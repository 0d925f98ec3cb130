package objectstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
)

var errClosed = errs.New(errs.ErrClosed, "the object or its bucket has been closed")

// An Object is one version of an object at a time. It implements [store.Object] and [store.Verifier].
type Object struct {
	bucket *Bucket
	key    string
	size   int64
	found  map[string]string // the metadata that Open saw
	guard  guard.Guard

	version  atomic.Pointer[Version]
	metadata atomic.Pointer[map[string]string]
}

// A Version is known by the ETag of the first response about it. That of a write will not do, because some
// stores give another for the same bytes when they are read.
type Version struct {
	etag   atomic.Pointer[string]
	longer atomic.Bool // the object has been seen to go on past the extent

	summarizing chan struct{} // locks summary
	summary     *summary
}

func newVersion() *Version { return &Version{summarizing: make(chan struct{}, 1)} }

// Has reports whether a response with this ETag is about the version.
func (v *Version) Has(etag *string) bool {
	v.etag.CompareAndSwap(nil, etag)
	return Bare(v.etag.Load()) == Bare(etag)
}

// Bare returns an ETag without its quotes, or "" for none.
func Bare(etag *string) string {
	if etag == nil {
		return ""
	}
	return strings.Trim(*etag, `"`)
}

// Object returns an object with the given extent, and makes no request.
func (b *Bucket) Object(key string, size int64) (*Object, error) {
	o := &Object{bucket: b, key: key, size: size}
	if err := o.check(); err != nil {
		return nil, o.failed(context.Background(), "open", err)
	}
	o.version.Store(newVersion())
	return o, nil
}

// Open returns all of an object that exists.
func (b *Bucket) Open(ctx context.Context, key string) (*Object, error) {
	o, err := b.Object(key, 0)
	if err != nil {
		return nil, err
	}
	ctx, leave, err := o.enter(ctx)
	if err != nil {
		return nil, o.failed(ctx, "open", err)
	}
	defer leave()
	found, err := b.service.Head(ctx, key)
	if err != nil {
		return nil, o.failed(ctx, "open", err)
	}
	o.size, o.found = found.Size, found.Metadata
	if Bare(found.ETag) != "" {
		o.version.Load().etag.Store(found.ETag)
	}
	return o, nil
}

func (o *Object) check() error {
	if err := o.bucket.service.Check(o.key, o.size); err != nil {
		return err
	}
	switch {
	case o.key == "" || !utf8.ValidString(o.key):
		return errors.New("a key must be UTF-8 text, and not empty")
	case o.size < 0:
		return errs.New(errs.ErrRange, "the size is %d", o.size)
	}
	return nil
}

// enter begins an operation. Closing the object or its bucket cancels it, and waits for leave.
func (o *Object) enter(ctx context.Context) (_ context.Context, leave func(), _ error) {
	guards := guard.Set{&o.guard, &o.bucket.guard}
	if !guards.Acquire() {
		return ctx, nil, errClosed
	}
	ctx, stop := guards.Watch(ctx, errClosed)
	return ctx, func() {
		stop()
		guards.Release()
	}, nil
}

// ETag returns the version's, or "" if the store has given none.
func (o *Object) ETag() string { return Bare(o.version.Load().etag.Load()) }

// Parts aims at one part for each request that may be in flight, since each costs a round trip.
func (o *Object) Parts(n int64) (size int64, concurrency int) {
	concurrency = o.bucket.config.Concurrency
	return o.partSize(n, concurrency), concurrency
}

func (o *Object) partSize(n int64, concurrency int) int64 {
	if size := o.bucket.config.PartSize; size != 0 {
		return size
	}
	return min(max(DivideUp(n, int64(concurrency)), 8<<20), 64<<20)
}

// DivideUp returns how many parts of d bytes hold n.
func DivideUp(n, d int64) int64 { return (n + d - 1) / d }

// Size returns the extent that may be addressed.
func (o *Object) Size() int64 { return o.size }

// Metadata returns the user metadata that [Bucket.Open] found.
func (o *Object) Metadata() map[string]string { return maps.Clone(o.found) }

// SetMetadata gives later writes their user metadata. Until it is called they have none.
func (o *Object) SetMetadata(metadata map[string]string) {
	o.metadata.Store(new(maps.Clone(metadata)))
}

// ReadAt implements [io.ReaderAt], within the extent, and with one request that only Close can end. A copy
// does not call it. There is no WriteAt, since only a copy can replace an object.
func (o *Object) ReadAt(p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, o.failed(context.Background(), "read", errs.New(errs.ErrRange, "the offset is %d", off))
	}
	n := min(int64(len(p)), o.size-off)
	if n > 0 {
		stream, err := o.Get(context.Background(), off, n)
		if err != nil {
			return 0, err
		}
		defer func() { _ = stream.Close() }()
		if done, err := io.ReadFull(stream, p[:n]); err != nil {
			return done, err
		}
	}
	if n < int64(len(p)) {
		return int(max(n, 0)), io.EOF
	}
	return len(p), nil
}

// Close ends the object's requests and waits for them. Closing its region does that. The bucket stays open.
func (o *Object) Close() error {
	o.guard.Close()
	return nil
}

// failed names the operation and the object. If ctx has ended, err is only a consequence of that.
func (o *Object) failed(ctx context.Context, operation string, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return fmt.Errorf("%s %s: %w", operation, o.bucket.service.Name(o.key), o.bucket.service.Explain(err))
}

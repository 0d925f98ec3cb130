package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"sync/atomic"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/driver/s3error"
	"github.com/ferry-xfer/ferry/store"
)

var errClosed = errs.New(errs.ErrClosed, "the object or its bucket has been closed")

// An Object is a store for [ferry.Agent.Attach]. Its methods are safe for concurrent use.
//
// It refers to one version: the first that it sees, and after each of its own writes the next. Once someone
// else has replaced that, reads give [ferry.ErrRevoked]. So does a copy that is reading it while it is
// written, but for a peer's: as with memory, that may have bytes from before and after.
type Object struct {
	o *object
}

var (
	_ ferry.Store    = (*Object)(nil)
	_ store.Provider = (*Object)(nil)
)

type object struct {
	bucket *Bucket
	key    string
	size   int64
	found  map[string]string // the metadata that Open saw
	guard  guard.Guard

	version  atomic.Pointer[version]
	metadata atomic.Pointer[map[string]string]
}

// A version is known by the ETag of the first response about it. That of a write will not do, because some
// stores give another for the same bytes when they are read.
type version struct {
	etag   atomic.Pointer[string]
	longer atomic.Bool // the object has been seen to go on past the extent

	summarizing chan struct{} // locks summary
	summary     *summary
}

func newVersion() *version { return &version{summarizing: make(chan struct{}, 1)} }

// has reports whether a response with this ETag is about the version.
func (v *version) has(etag *string) bool {
	v.etag.CompareAndSwap(nil, etag)
	return bare(v.etag.Load()) == bare(etag)
}

// Object returns a store with the given extent, and makes no request. The object need not exist, and may
// hold more or less than size. A read past its end is [ferry.ErrRange].
func (b *Bucket) Object(key string, size int64) (*Object, error) {
	o := &object{bucket: b, key: key, size: size}
	if err := o.check(); err != nil {
		return nil, o.failed(context.Background(), "open", err)
	}
	o.version.Store(newVersion())
	return &Object{o}, nil
}

// Capabilities implements [store.Provider], with a [store.Object] that is also a [store.Verifier].
func (o *Object) Capabilities() store.Capabilities {
	return store.Capabilities{Self: o, Path: "s3", Object: o.o}
}

func (o *object) check() error {
	switch {
	case len(o.key) > maxKey:
		return errs.New(errs.ErrLimit, "a key of %d bytes is longer than %d", len(o.key), maxKey)
	case o.key == "" || !utf8.ValidString(o.key):
		return errors.New("a key must be UTF-8 text, and not empty")
	case o.size < 0:
		return errs.New(errs.ErrRange, "the size is %d", o.size)
	case o.size > maxParts*maxPart:
		return errs.New(errs.ErrLimit, "%d bytes are more than 10,000 parts of 5 GiB", o.size)
	}
	return nil
}

// Open returns a store for all of an object that exists, at the cost of one HEAD. A missing object or
// bucket is [ferry.ErrNotFound], and wrong credentials are [ferry.ErrDenied].
func (b *Bucket) Open(ctx context.Context, key string) (*Object, error) {
	object, err := b.Object(key, 0)
	if err != nil {
		return nil, err
	}
	o := object.o
	ctx, leave, err := o.enter(ctx)
	if err == nil {
		defer leave()
		err = o.head(ctx)
	}
	if err != nil {
		return nil, o.failed(ctx, "open", err)
	}
	return object, nil
}

func (o *object) head(ctx context.Context) error {
	b := o.bucket
	out, err := b.client.HeadObject(ctx, &sdk.HeadObjectInput{Bucket: &b.name, Key: &o.key})
	if err == nil {
		b.found.Store(true)
		o.size, o.found = *out.ContentLength, out.Metadata
		delete(o.found, tokenField)
		if bare(out.ETag) != "" {
			o.version.Load().etag.Store(out.ETag)
		}
		return nil
	}
	status := s3error.StatusOf(err)
	if status == http.StatusNotFound && b.found.Load() {
		return s3error.ErrNoObject
	}
	if status == 0 || status >= http.StatusInternalServerError {
		return err
	}

	why := o.probe(ctx) // the response to a HEAD has no body to name the cause in
	switch {
	case status != http.StatusNotFound && s3error.StatusOf(why) != status:
		return err
	case why == nil || errors.Is(s3error.Explain(why), s3error.ErrNoObject): // it may have been made since
		b.found.Store(true)
		return s3error.ErrNoObject
	}
	return why
}

// probe asks for one byte, for the sake of the error.
func (o *object) probe(ctx context.Context, options ...func(*sdk.Options)) error {
	in := &sdk.GetObjectInput{Bucket: &o.bucket.name, Key: &o.key, Range: aws.String("bytes=0-0")}
	out, err := o.bucket.client.GetObject(ctx, in, options...)
	if err == nil {
		_ = out.Body.Close()
	}
	return err
}

// enter begins an operation. Closing the object or its bucket cancels it, and waits for leave.
func (o *object) enter(ctx context.Context) (_ context.Context, leave func(), _ error) {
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
func (o *object) ETag() string { return bare(o.version.Load().etag.Load()) }

// Parts aims at one part for each request that may be in flight, since each costs a round trip.
func (o *object) Parts(n int64) (size int64, concurrency int) {
	concurrency = o.bucket.config.Concurrency
	return o.partSize(n, concurrency), concurrency
}

func (o *object) partSize(n int64, concurrency int) int64 {
	if size := o.bucket.config.PartSize; size != 0 {
		return size
	}
	return min(max(divideUp(n, int64(concurrency)), 8<<20), 64<<20)
}

func divideUp(n, d int64) int64 { return (n + d - 1) / d }

// Size returns the extent that may be addressed.
func (o *Object) Size() int64 { return o.o.size }

// Metadata returns the user metadata that [Bucket.Open] found.
func (o *Object) Metadata() map[string]string { return maps.Clone(o.o.found) }

// SetMetadata gives later writes their user metadata. Until it is called they have none.
func (o *Object) SetMetadata(metadata map[string]string) {
	o.o.metadata.Store(new(maps.Clone(metadata)))
}

// ReadAt implements [io.ReaderAt], within the extent, and with one request that only Close can end. A copy
// does not call it. There is no WriteAt, since only a copy can replace an object.
func (o *Object) ReadAt(p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, o.o.failed(context.Background(), "read", errs.New(errs.ErrRange, "the offset is %d", off))
	}
	n := min(int64(len(p)), o.o.size-off)
	if n > 0 {
		stream, err := o.o.Get(context.Background(), off, n)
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
	o.o.guard.Close()
	return nil
}

// failed names the operation and the object. If ctx has ended, err is only a consequence of that.
func (o *object) failed(ctx context.Context, operation string, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return fmt.Errorf("%s object %.256q of S3 bucket %q: %w", operation, o.key, o.bucket.name, s3error.Explain(err))
}

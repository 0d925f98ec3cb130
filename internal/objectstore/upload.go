package objectstore

import (
	"cmp"
	"context"
	"io"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/store"
)

// An Upload is one replacement of an object.
type Upload struct {
	Key      string
	Size     int64
	Metadata map[string]string
	// WithMD5 and WithCRC32 are for the service to set. They choose the checksums of [Upload.Send].
	WithMD5, WithCRC32 bool

	object *Object
	// The content's functions may be called only under contentGuard, which closes as Replace returns.
	content      store.Content
	contentGuard guard.Guard
	sent         sync.Map // the offsets that have been reported, since an upload may begin again

	done chan struct{}
	err  error
}

func (o *Object) newUpload(content store.Content) *Upload {
	u := &Upload{Key: o.key, Size: content.Size, object: o, content: content, done: make(chan struct{})}
	if metadata := o.metadata.Load(); metadata != nil {
		u.Metadata = *metadata
	}
	return u
}

// PartSize returns the size of the upload's parts, if it may have at most so many.
func (u *Upload) PartSize(maxParts int64) int64 {
	return max(u.object.partSize(u.Size, u.content.Concurrency), DivideUp(u.Size, maxParts))
}

// EachPart calls send for each part, several at once, until one fails.
func (u *Upload) EachPart(ctx context.Context, partSize int64, send func(ctx context.Context, i int, off, n int64) error) error {
	return parallel.Each(ctx, u.content.Concurrency, parallel.Range(int(DivideUp(u.Size, partSize))), func(ctx context.Context, i int) error {
		off := int64(i) * partSize
		return send(ctx, i, off, min(partSize, u.Size-off))
	})
}

// Warn tells the copy, if it is still waiting, that an operation has failed and left something behind.
func (u *Upload) Warn(ctx context.Context, operation string, err error) {
	if u.contentGuard.Acquire() {
		defer u.contentGuard.Release()
		u.content.Warn(u.object.failed(ctx, operation, err))
	}
}

// send makes a request whose body is n bytes of the content.
func (u *Upload) send(ctx context.Context, off, n int64, request func(context.Context, io.ReadSeeker) error) error {
	if !u.contentGuard.Acquire() {
		return errBodyDetached
	}
	b := &body{size: n, open: func(at int64) io.ReadCloser { return u.content.Open(ctx, off+at, n-at) }}
	detach := sync.OnceValue(func() bool {
		defer u.contentGuard.Release()
		return b.detach()
	})
	defer detach()
	// A part changes nothing by itself, and nor does a PUT that has not had its last byte.
	delayed, cancel := u.DelayCancel(ctx, func() bool { return n == u.content.Size && detach() })
	defer cancel(nil)
	b.fail = cancel // or else the SDK would retry a source that has failed

	if err := request(delayed, b); err != nil {
		return cmp.Or(context.Cause(delayed), err)
	}
	if _, again := u.sent.Swap(off, nil); !again && u.contentGuard.Acquire() {
		defer u.contentGuard.Release()
		u.content.Sent(n)
	}
	return nil
}

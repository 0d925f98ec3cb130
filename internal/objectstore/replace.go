package objectstore

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/store"
)

// This file decides when a cancelled write is over. A request that the store may act on is not simply dropped,
// or it could replace the object later, or leave an upload that nobody knows of.

const (
	// abandonAfter is how long the caller is kept waiting for such a request. The upload is then abandoned, and goes on alone.
	abandonAfter = 2 * time.Second
	// DropAfter is how long after the cancellation the request is dropped after all.
	DropAfter = time.Minute
)

var errNoResponse = errors.New("the store has not responded, so the object may yet be replaced, or an upload be left")

// abandonedUploads are the uploads of a bucket that have outlived their copies.
type abandonedUploads struct {
	ctx     context.Context // ends when the bucket has closed
	cancel  context.CancelFunc
	uploads sync.Map // of *Upload
}

// await waits for the uploads that match, so that none can overwrite a later write.
func (s *abandonedUploads) await(ctx context.Context, matches func(*Upload) bool) error {
	for key := range s.uploads.Range {
		if u := key.(*Upload); matches(u) {
			select {
			case <-u.done:
			case <-ctx.Done():
			}
		}
	}
	return ctx.Err()
}

func (s *abandonedUploads) close() {
	s.cancel()
	_ = s.await(context.Background(), func(*Upload) bool { return true })
}

// Replace implements [store.Object].
func (o *Object) Replace(ctx context.Context, content store.Content) error {
	ctx, leave, err := o.enter(ctx)
	if err != nil {
		return o.failed(ctx, "write", err)
	}
	defer leave()
	others := &o.bucket.abandoned
	if err := others.await(ctx, func(other *Upload) bool { return other.Key == o.key }); err != nil {
		return o.failed(ctx, "write", err)
	}

	u := o.newUpload(content)
	defer u.contentGuard.Close()
	go func() {
		defer close(u.done)
		u.err = o.failed(ctx, "write", o.bucket.service.Put(ctx, u))
		o.version.Store(newVersion()) // even one that failed may have replaced the object
	}()
	select {
	case <-u.done:
		return u.err
	case <-ctx.Done():
	}
	var overdue <-chan time.Time
	if !content.MustWait {
		overdue = time.After(abandonAfter)
	}
	select {
	case <-u.done:
		return u.err
	case <-overdue:
	}
	others.uploads.Store(u, nil)
	go func() {
		<-u.done
		others.uploads.Delete(u)
	}()
	content.Warn(o.failed(context.Background(), "write", errNoResponse))
	return o.failed(ctx, "write", ctx.Err())
}

// parentKey is for the context that was given to DelayCancel.
type parentKey struct{}

// isCancelDelayed reports whether a request belongs to a cancelled write. Only DropAfter then ends it.
func isCancelDelayed(ctx context.Context) bool {
	write, ok := ctx.Value(parentKey{}).(context.Context)
	return ok && write.Err() != nil
}

// DelayCancel returns a context that ends after ctx does: at once, or DropAfter later if the request may take effect.
func (u *Upload) DelayCancel(ctx context.Context, mayTakeEffect func() bool) (context.Context, context.CancelCauseFunc) {
	delayed, cancel := context.WithCancelCause(context.WithValue(context.WithoutCancel(ctx), parentKey{}, ctx))
	stop := context.AfterFunc(ctx, func() {
		if mayTakeEffect() {
			select {
			case <-time.After(DropAfter):
			case <-u.object.bucket.abandoned.ctx.Done():
			case <-delayed.Done():
			}
		}
		cancel(context.Cause(ctx))
	})
	return delayed, func(cause error) {
		stop()
		cancel(cause)
	}
}

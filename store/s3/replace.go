package s3

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/store"
)

// This file says when a cancelled write is over. A request that the store may act on is not simply dropped,
// or it could replace the object later, or leave an upload that nobody knows of.

const (
	// grace is how long the caller is kept waiting for such a request. The upload then goes on as a straggler.
	grace = 2 * time.Second
	// patience is how long after the cancellation the request is dropped after all.
	patience = time.Minute
)

var errUnanswered = errors.New("the store has not answered, so the object may yet be replaced, or an upload be left")

// stragglers are the uploads of a bucket that have outlived their copies.
type stragglers struct {
	ctx     context.Context // ends when the bucket has closed
	dismiss context.CancelFunc
	uploads sync.Map // of *upload
}

// await keeps a straggler from landing over a later write.
func (s *stragglers) await(ctx context.Context, concerns func(*upload) bool) error {
	for key := range s.uploads.Range {
		if u := key.(*upload); concerns(u) {
			select {
			case <-u.done:
			case <-ctx.Done():
			}
		}
	}
	return ctx.Err()
}

func (s *stragglers) close() {
	s.dismiss()
	_ = s.await(context.Background(), func(*upload) bool { return true })
}

// Replace sends one PUT, or a multipart upload.
func (o *object) Replace(ctx context.Context, content store.Content) error {
	ctx, leave, err := o.enter(ctx)
	if err != nil {
		return o.failed(ctx, "write", err)
	}
	defer leave()
	others := &o.bucket.stragglers
	if err := others.await(ctx, func(other *upload) bool { return other.key == o.key }); err != nil {
		return o.failed(ctx, "write", err)
	}

	u := o.newUpload(content)
	defer u.borrowed.Close()
	go func() {
		defer close(u.done)
		u.err = o.failed(ctx, "write", u.run(ctx))
		o.version.Store(newVersion()) // even one that failed may have landed
	}()
	select {
	case <-u.done:
		return u.err
	case <-ctx.Done():
	}
	var overdue <-chan time.Time
	if !content.MustWait {
		overdue = time.After(grace)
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
	content.Warn(o.failed(context.Background(), "write", errUnanswered))
	return o.failed(ctx, "write", ctx.Err())
}

// lingersKey is for the context that a lingering one outlives.
type lingersKey struct{}

// isLingering reports whether a request belongs to a cancelled write. Patience then decides when it is dropped.
func isLingering(ctx context.Context) bool {
	write, ok := ctx.Value(lingersKey{}).(context.Context)
	return ok && write.Err() != nil
}

// lingering returns a context that ends after ctx does: at once, or with patience if mayLand says so.
func (u *upload) lingering(ctx context.Context, mayLand func() bool) (context.Context, context.CancelCauseFunc) {
	late, cancel := context.WithCancelCause(context.WithValue(context.WithoutCancel(ctx), lingersKey{}, ctx))
	stop := context.AfterFunc(ctx, func() {
		if mayLand() {
			select {
			case <-time.After(patience):
			case <-u.bucket.stragglers.ctx.Done():
			case <-late.Done():
			}
		}
		cancel(context.Cause(ctx))
	})
	return late, func(cause error) {
		stop()
		cancel(cause)
	}
}

package objectstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// slowFactor multiplies the timeout for the requests that have the store go through a whole object.
const slowFactor = 10

// A stallClient ends an attempt that has waited for the store for too long without progress. The time that the
// source of a request or the reader of a response takes does not count.
type stallClient struct {
	next    Client
	timeout time.Duration
	isSlow  func(*http.Request) bool
}

// A Client makes one attempt at a request.
type Client interface {
	Do(*http.Request) (*http.Response, error)
}

// WatchStalls returns a client that keeps to [Config.StallTimeout], or ten times that for a request that is slow.
func (b *Bucket) WatchStalls(next Client, isSlow func(*http.Request) bool) Client {
	return stallClient{next, b.config.StallTimeout, isSlow}
}

// A StallError is an attempt that has made no progress.
type StallError struct{ timeout time.Duration }

func (e StallError) Error() string {
	return fmt.Sprintf("the store has made no progress for %v", e.timeout)
}

// RetryableError has Amazon's SDK try again. Microsoft's does so anyway.
func (StallError) RetryableError() bool { return true }

func (c stallClient) Do(request *http.Request) (*http.Response, error) {
	timeout := c.timeout
	if c.isSlow(request) {
		timeout *= slowFactor
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	stalled := func() {
		if !isCancelDelayed(ctx) {
			cancel(StallError{timeout})
		}
	}

	// The request's body may be read after the response has come, so each direction has its own timer.
	sending, sent := context.WithCancel(ctx)
	defer sent()
	timer := time.AfterFunc(timeout, func() {
		if sending.Err() == nil {
			stalled()
		}
	})
	defer timer.Stop()
	request = request.WithContext(ctx)
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = watchedRequest{request.Body, timer, timeout}
	}
	resp, err := c.next.Do(request)
	if err != nil {
		defer cancel(nil)
		return nil, causeOr(ctx, err)
	}
	body := watchedResponse{resp.Body, time.AfterFunc(timeout, stalled), timeout, ctx, cancel}
	body.timer.Stop()
	resp.Body = body
	return resp, nil
}

// A watchedRequest is a body whose timer runs between reads.
type watchedRequest struct {
	io.ReadCloser
	timer   *time.Timer
	timeout time.Duration
}

func (w watchedRequest) Read(p []byte) (int, error) {
	w.timer.Stop()
	defer w.timer.Reset(w.timeout)
	return w.ReadCloser.Read(p)
}

// A watchedResponse is a body whose timer runs during reads.
type watchedResponse struct {
	io.ReadCloser
	timer   *time.Timer
	timeout time.Duration
	ctx     context.Context
	cancel  context.CancelCauseFunc
}

func (w watchedResponse) Read(p []byte) (int, error) {
	w.timer.Reset(w.timeout)
	defer w.timer.Stop()
	n, err := w.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = causeOr(w.ctx, err)
	}
	return n, err
}

func (w watchedResponse) Close() error {
	defer w.cancel(nil)
	return w.ReadCloser.Close()
}

func causeOr(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

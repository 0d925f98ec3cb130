package objectstore

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"
)

// throttleTime is how long a limit is kept after the store last asked for fewer requests. So nothing waits
// longer than that behind requests that are themselves waiting.
const throttleTime = 30 * time.Second

// A throttle bounds a bucket's attempts in flight while the store answers 503 or 429. Amazon counts reads and
// writes apart, and a write may be waiting for a read of its source.
type throttle struct{ reads, writes *limiter }

func newThrottle() throttle { return throttle{newLimiter(), newLimiter()} }

type unthrottledKey struct{}

// unthrottled is for the requests of a stream that has been admitted already, and would otherwise wait for itself.
func unthrottled(ctx context.Context) context.Context {
	return context.WithValue(ctx, unthrottledKey{}, true)
}

// A Leave ends an attempt. The status is zero if there was no response.
type Leave func(status int, succeeded bool)

// Admit waits until an attempt with this HTTP method may be made.
func (b *Bucket) Admit(ctx context.Context, method string) (Leave, error) {
	if ctx.Value(unthrottledKey{}) != nil {
		return func(int, bool) {}, nil
	}
	w := b.throttle.writes
	if method == http.MethodGet || method == http.MethodHead {
		w = b.throttle.reads
	}
	cuts, err := w.enter(ctx)
	if err != nil {
		return nil, err
	}
	return func(status int, succeeded bool) { w.leave(cuts, status, succeeded) }, nil
}

// OnClose ends an attempt that has succeeded once its body is closed, or ctx ends. An SDK may then drop the body.
func (leave Leave) OnClose(ctx context.Context, body io.ReadCloser) io.ReadCloser {
	once := sync.OnceFunc(func() { leave(http.StatusOK, true) })
	stop := context.AfterFunc(ctx, once)
	return limitedBody{body, func() {
		stop()
		once()
	}}
}

// A limitedBody counts as in flight until it is closed.
type limitedBody struct {
	io.ReadCloser
	leave func()
}

func (b limitedBody) Close() error {
	defer b.leave()
	return b.ReadCloser.Close()
}

// A limiter bounds the attempts in flight, as TCP's congestion window does. The bound is halved when the store is
// overloaded, and grows by one for each round of successes.
type limiter struct {
	first chan struct{} // is held by the first attempt in line
	left  chan struct{} // tells it to look again

	mu       sync.Mutex
	inFlight int
	size     float64
	until    time.Time // after which size does not hold
	cuts     int
}

func newLimiter() *limiter {
	return &limiter{first: make(chan struct{}, 1), left: make(chan struct{}, 1)}
}

// enter waits until there is room. It returns the number of cuts so far, for leave.
func (w *limiter) enter(ctx context.Context) (cuts int, err error) {
	select {
	case w.first <- struct{}{}:
		defer func() { <-w.first }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	for {
		cuts, wait := w.tryEnter()
		if wait <= 0 {
			return cuts, nil
		}
		select {
		case <-w.left:
		case <-time.After(wait):
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

func (w *limiter) tryEnter() (cuts int, wait time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if wait := time.Until(w.until); wait > 0 && w.inFlight >= int(w.size) {
		return 0, wait
	}
	w.inFlight++
	return w.cuts, 0
}

func (w *limiter) leave(cuts, status int, succeeded bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests:
		if cuts == w.cuts { // attempts from before the latest cut say nothing of the present size
			w.size = max(1, float64(w.inFlight)/2)
			w.cuts++
		}
		w.until = time.Now().Add(throttleTime)
	case succeeded && w.size > 0:
		w.size += 1 / w.size
	}
	w.inFlight--
	select {
	case w.left <- struct{}{}:
	default:
	}
}

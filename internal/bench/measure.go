package bench

import (
	"context"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/ferry-xfer/ferry"
)

// A request is what the timed loop needs of a *ferry.Request.
type request interface {
	Start(context.Context, ferry.CopyOptions) error
	Wait() error
	Stats() ferry.Stats
}

// A tally is what some requests came to. Its size does not depend on their number.
type tally struct {
	requests, bytes int64
	wall            time.Duration // for all threads together, so it is never a sum over threads
	latencySum      time.Duration
	latencies       *hdrhistogram.Histogram
	path            string
}

func newTally() *tally {
	return &tally{latencies: hdrhistogram.New(1, int64(time.Hour), 3)}
}

func (t *tally) record(latency time.Duration, stats ferry.Stats) {
	t.requests++
	t.bytes += stats.Bytes
	t.path = stats.Path
	t.latencySum += latency
	_ = t.latencies.RecordValue(int64(min(latency, time.Hour))) // in range, so it cannot fail
}

func (t *tally) add(other *tally) {
	t.requests += other.requests
	t.bytes += other.bytes
	t.wall += other.wall
	t.latencySum += other.latencySum
	t.latencies.Merge(other.latencies)
	t.path = other.path
}

func (t *tally) meanLatency() float64 { return float64(t.latencySum) / float64(t.requests) }

// A load is count runs of some requests, shared out between threads that each keep depth in flight.
type load struct {
	requests              []request
	count, threads, depth int
	// leadIn runs just before the clock starts.
	leadIn func() error
}

func (l load) run(ctx context.Context) (*tally, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	workers := make([]worker, min(l.threads, l.count))
	for i := range workers {
		w := &workers[i]
		*w = worker{tally: newTally(), count: (l.count - i + l.threads - 1) / l.threads, started: make([]time.Duration, l.depth)}
		for j := i; j < len(l.requests); j += l.threads {
			w.requests = append(w.requests, l.requests[j])
		}
	}
	if err := l.leadIn(); err != nil {
		return nil, err
	}

	var others sync.WaitGroup
	origin := time.Now()
	work := func(w *worker) {
		if err := w.run(ctx, origin); err != nil {
			cancel(err)
		}
	}
	for i := 1; i < len(workers); i++ {
		others.Go(func() { work(&workers[i]) })
	}
	work(&workers[0])
	others.Wait()
	wall := time.Since(origin)

	total := newTally()
	for _, w := range workers {
		total.add(w.tally)
	}
	total.wall = wall
	return total, context.Cause(ctx)
}

// A worker is one thread. It takes its requests in turn, and waits for the oldest.
type worker struct {
	*tally
	requests []request
	count    int
	started  []time.Duration // one for each request in flight
}

func (w *worker) run(ctx context.Context, origin time.Time) error {
	depth := len(w.started)
	for begun, ended := 0, 0; ended < w.count; ended++ {
		for ; begun < w.count && begun-ended < depth; begun++ {
			w.started[begun%depth] = time.Since(origin)
			if err := w.requests[begun%len(w.requests)].Start(ctx, ferry.CopyOptions{}); err != nil {
				return err
			}
		}
		oldest := w.requests[ended%len(w.requests)]
		if err := oldest.Wait(); err != nil {
			return err
		}
		w.record(time.Since(origin)-w.started[ended%depth], oldest.Stats())
	}
	return nil
}

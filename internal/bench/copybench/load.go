package copybench

import (
	"context"
	"sync"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry"
)

// A request is what the timed loop needs of a *ferry.Request.
type request interface {
	Start(context.Context, ferry.CopyOptions) error
	Wait() error
	Stats() ferry.Stats
}

// A load is count starts of some requests, divided between threads that each
// keep depth in flight.
//
// Reading the clock can cost 50 ns, so the timed loop does not. A transfer's
// latency is the one in its Stats.
type load struct {
	requests              []request
	count, threads, depth int
	options               ferry.CopyOptions
	// splitEvery is how often a transfer's latency is split into the time in
	// Start and the rest. That costs one more call of Stats.
	splitEvery int
	// remake, if it is not nil, replaces a request before each start, and says
	// how long the new one took to make.
	remake func(index int) (request, time.Duration, error)
	// wakeUp, if it is not nil, runs just before the clock starts.
	wakeUp func(context.Context) error

	workers   []*worker
	wall, cpu time.Duration
}

// allocate makes all that run needs.
func (l *load) allocate() {
	l.workers = make([]*worker, min(l.threads, l.count))
	for i := range l.workers {
		w := &worker{load: l, totals: newTotals(), count: (l.count - i + l.threads - 1) / l.threads}
		w.slots = make([]slot, 0, len(l.requests)/l.threads+spareSlots)
		for j := i; j < len(l.requests); j += l.threads {
			w.slots = append(w.slots, slot{request: l.requests[j], index: j})
		}
		l.workers[i] = w
	}
}

func (l *load) run(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	work := func(w *worker) {
		if err := w.run(ctx); err != nil {
			cancel(err)
		}
	}
	if l.wakeUp != nil {
		if err := l.wakeUp(ctx); err != nil {
			return err
		}
	}
	var others sync.WaitGroup
	cpu, origin := cpuTime(), time.Now()
	for _, w := range l.workers[1:] {
		others.Go(func() { work(w) })
	}
	work(l.workers[0])
	others.Wait()
	l.wall, l.cpu = time.Since(origin), cpuTime()-cpu
	return context.Cause(ctx)
}

// result follows run, once.
func (l *load) result() *totals {
	total := l.workers[0].totals
	for _, w := range l.workers[1:] {
		total.add(w.totals)
	}
	total.Wall, total.CPU = l.wall, l.cpu
	return total
}

// cpuTime is this process's so far, in all its threads and in the kernel.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// A worker is one thread. It starts its slots in order, and waits for the
// oldest.
type worker struct {
	load   *load
	totals *totals
	slots  []slot
	count  int
}

// spareSlots keep one worker's slots off the cache lines of the next one's.
const spareSlots = 5

type slot struct {
	request
	index int // in the load
	split bool
	post  time.Duration
}

func (w *worker) run(ctx context.Context) error {
	var begun, next, oldest, untilSplit int
	for ended := range w.count {
		for ; begun < w.count && begun-ended < w.load.depth; begun++ {
			s := &w.slots[next]
			if w.load.remake != nil {
				if err := w.renew(s); err != nil {
					return err
				}
			}
			if err := s.Start(ctx, w.load.options); err != nil {
				return err
			}
			s.split = untilSplit == 0
			if s.split {
				s.post, untilSplit = s.Stats().Duration, w.load.splitEvery
			}
			untilSplit, next = untilSplit-1, w.after(next)
		}
		s := &w.slots[oldest]
		if err := s.Wait(); err != nil {
			return err
		}
		w.record(s)
		oldest = w.after(oldest)
	}
	return nil
}

func (w *worker) after(slot int) int {
	if slot+1 == len(w.slots) {
		return 0
	}
	return slot + 1
}

func (w *worker) renew(s *slot) (err error) {
	var took time.Duration
	s.request, took, err = w.load.remake(s.index)
	w.totals.Prep.Record(took)
	return err
}

func (w *worker) record(s *slot) {
	t, stats := w.totals, s.Stats()
	t.Requests++
	t.Bytes += stats.Bytes
	t.Latency.Record(stats.Duration)
	if !s.split {
		return
	}
	t.Post.Record(s.post)
	t.Tx.Record(stats.Duration - s.post)
	if stats.Path != t.Path {
		t.Path = joinPaths(t.Path, stats.Path)
	}
}

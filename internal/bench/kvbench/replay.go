package kvbench

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/ferry-xfer/ferry"
)

// A mover is the ranks, as the replay sees them. Each method takes a span
// for each group.
type mover interface {
	// move may be called by several goroutines at once.
	move(ctx context.Context, pages []span) (moved, error)
	verify(pages []span) error
}

type moved struct {
	ferry.Stats
	preparing time.Duration // building the lists and the request
	fallback  error         // why it was not mapped, if it might have been
}

// A replay starts each request when it is due, however far behind the earlier
// ones are, or else as soon as there are pages and room in flight for it.
//
// Verifying costs more than moving, so it is done with nothing in flight and
// the clock stopped: whenever the ranks are idle, or the pools are used up.
// Until then pages stay as they arrived.
type replay struct {
	mover    mover
	shape    shape
	capacity capacity
	depth    int
	check    bool
	// closed makes each request due when the one before it has ended, whatever its time.
	closed   bool
	progress func(done int64)

	*totals
	origin time.Time // moves on while the clock is stopped
	// used has, for each group, the positions in its pools' order that are in use
	// or unverified. The next position follows them.
	used        []span
	inFlight    int
	completions chan completion
}

// A prompt is a request that has begun. It is moved in several parts only if it is larger than the pools.
type prompt struct {
	due, begun, preparing time.Duration
}

type completion struct {
	moved
	of   *prompt
	last bool
	at   time.Time
	err  error
}

func (r *replay) now() time.Duration { return time.Since(r.origin) }

// run may be called again, and goes on with the next pages.
func (r *replay) run(ctx context.Context, arrivals iter.Seq2[arrival, error]) (*totals, error) {
	ctx, cancel := context.WithCancel(ctx)
	r.totals, r.completions, r.origin = newTotals(), make(chan completion, r.depth), time.Now()
	if r.used == nil {
		r.used = make([]span, len(r.shape.groups))
	}
	defer func() {
		for cancel(); r.inFlight > 0; r.inFlight-- {
			<-r.completions
		}
	}()
	for next, err := range arrivals {
		if err == nil {
			next.At, err = r.await(ctx, next.At)
		}
		if err == nil {
			err = r.start(ctx, next)
		}
		if err != nil {
			return nil, err
		}
	}
	return r.totals, r.drain()
}

// await returns once a request is due, and when that was.
func (r *replay) await(ctx context.Context, due time.Duration) (time.Duration, error) {
	if r.closed {
		err := r.drain()
		return r.now(), err
	}
	for r.now() < due {
		var err error
		if r.inFlight == 0 && r.anyUsed() {
			err = r.drain()
		} else {
			select {
			case e := <-r.completions:
				err = r.end(e)
			case <-time.After(due - r.now()):
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		if err != nil {
			return 0, err
		}
	}
	return due, nil
}

func (r *replay) start(ctx context.Context, next arrival) error {
	p, left := &prompt{due: next.At}, r.shape.pagesFor(next.Tokens)
	r.stateBytes += r.shape.loadOf(left).state
	if !r.capacity.holds(left) {
		r.split++
	}
	for first, last := true, false; !last; first = false {
		if err := r.makeRoom(left); err != nil {
			return err
		}
		if first {
			p.begun = r.now()
		}
		pages := r.take(left)
		r.inFlight, last = r.inFlight+1, slices.Max(left) == 0
		go func(last bool) {
			result, err := r.mover.move(ctx, pages)
			r.completions <- completion{result, p, last, time.Now(), err}
		}(last)
	}
	return nil
}

// take returns the next pages of each group, as many of those left as its pools hold, and takes them off left.
func (r *replay) take(left []int) []span {
	pages := make([]span, len(left))
	for i, used := range r.used {
		pages[i] = span{used.First + used.Count, min(left[i], r.capacity.pages[i])}
		left[i], r.used[i].Count = left[i]-pages[i].Count, used.Count+pages[i].Count
	}
	return pages
}

func (r *replay) anyUsed() bool {
	return slices.ContainsFunc(r.used, func(s span) bool { return s.Count > 0 })
}

func (r *replay) makeRoom(pages []int) error {
	for i, used := range r.used {
		if used.Count > 0 && used.Count+pages[i] > r.capacity.pages[i] {
			return r.drain()
		}
	}
	if r.inFlight == r.depth {
		return r.end(<-r.completions)
	}
	return nil
}

func (r *replay) end(e completion) error {
	r.inFlight--
	if e.err != nil {
		return e.err
	}
	r.bytes, r.fallback = r.bytes+e.Bytes, cmp.Or(r.fallback, e.fallback)
	e.of.preparing += e.preparing
	if e.last {
		r.record(e.of, e.at.Sub(r.origin))
	}
	return nil
}

// drain waits for everything in flight, and frees all the pages.
func (r *replay) drain() error {
	for r.inFlight > 0 {
		if err := r.end(<-r.completions); err != nil {
			return err
		}
	}
	stopped := time.Now()
	if r.check && r.anyUsed() {
		if err := r.mover.verify(r.used); err != nil {
			return err
		}
	}
	for i, used := range r.used {
		r.used[i] = span{First: used.First + used.Count}
	}
	r.progress(r.requests)
	r.origin = r.origin.Add(time.Since(stopped))
	return nil
}

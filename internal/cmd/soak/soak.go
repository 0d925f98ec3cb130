package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
)

// A soak is the parent's side of a whole run.
type soak struct {
	options
	tally
	// ctx ends with the first failure, which kills every worker.
	ctx     context.Context
	fail    context.CancelCauseFunc
	running sync.WaitGroup // of the goroutines that wait for a process

	mu       sync.Mutex
	children []*child // the latest run of each worker
	standing order
}

// run returns once every process that it started has gone. If interrupt ends, the faults stop early.
func run(interrupt context.Context, o options, out io.Writer) error {
	fmt.Fprintf(out, "soak: %d workers for %v, seed %d\n", o.workers, o.duration, o.seed)
	s := &soak{options: o, children: make([]*child, o.workers)}
	s.standing = order{PeerTimeout: o.peerTimeout, Tickets: make([]map[link]string, o.workers)}
	// Starting, recovering and closing may each take a worker's patience.
	limit := o.duration + 3*patience(o.peerTimeout)
	bounded, cancel := context.WithTimeoutCause(context.Background(), limit, broke(6, "the soak has not ended after %v", limit))
	defer cancel()
	s.ctx, s.fail = context.WithCancelCause(bounded)

	s.storm(interrupt)
	s.finish()
	s.running.Wait()

	total := s.take()
	total.print(out)
	err := context.Cause(s.ctx)
	if err == nil {
		err = total.checkVerified()
	}
	switch {
	case err != nil:
		return fmt.Errorf("FAILED with --seed %d: %w", o.seed, err)
	case interrupt.Err() != nil:
		return errors.New("interrupted, with no violation so far")
	}
	fmt.Fprintln(out, "ok")
	return nil
}

// storm starts the workers, and does harm to each until the time is up.
func (s *soak) storm(interrupt context.Context) {
	var all sync.WaitGroup
	for i := range s.workers {
		all.Go(func() { s.start(i, 1) })
	}
	all.Wait()
	ctx, cancel := context.WithTimeout(s.ctx, s.duration)
	defer cancel()
	defer context.AfterFunc(interrupt, cancel)()
	for i := range s.workers {
		all.Go(func() { s.torment(ctx, i, rand.New(rand.NewPCG(s.seed, uint64(i)))) })
	}
	all.Wait()
}

// finish waits until every link works again, and then has the workers close.
func (s *soak) finish() {
	if s.ctx.Err() != nil {
		return
	}
	s.announce(func(o *order) { o.Calm = true })
	for _, c := range s.children {
		select {
		case <-c.recovered:
		case <-s.ctx.Done():
			return
		}
	}
	s.announce(func(o *order) { o.Stop = true })
}

// announce changes the standing order, and sends it to every worker.
func (s *soak) announce(change func(*order)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.standing)
	for _, c := range s.children {
		if c != nil {
			c.tell(s.standing)
		}
	}
}

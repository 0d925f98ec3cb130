package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/test/fault"
)

// A soak is the parent's side of a whole run.
type soak struct {
	options
	counters
	// ctx ends with the first failure, which kills every worker.
	ctx     context.Context
	fail    context.CancelCauseFunc
	lag     fault.Lag
	running sync.WaitGroup // of the goroutines that wait for a process

	mu       sync.Mutex
	children []*child // the latest instance of each worker, with the mesh first
	current  command
}

// run returns once every process that it started has gone. If interrupt ends, the faults stop early.
func run(interrupt context.Context, o options, out io.Writer) error {
	fmt.Fprintf(out, "soak: seed %d\n", o.seed)
	began := time.Now()
	s := &soak{options: o, children: make([]*child, o.workers+len(outsideMesh))}
	s.current = command{Seed: o.seed, PeerTimeout: o.peerTimeout, Tickets: make([]map[path]string, o.workers)}
	// Starting, recovering and closing may each take a worker's patience.
	limit := o.duration + 3*patience(o.peerTimeout)
	bounded, cancel := context.WithTimeoutCause(context.Background(), limit, violation(6, "the soak has not ended after %v", limit))
	defer cancel()
	s.ctx, s.fail = context.WithCancelCause(bounded)

	s.runFaults(interrupt)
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
	fmt.Fprintf(out, "ok, after %v\n", time.Since(began).Round(time.Second))
	return nil
}

// runFaults starts the workers, and injects faults until there are enough or
// the time is up.
func (s *soak) runFaults(interrupt context.Context) {
	ctx, cancel := context.WithTimeout(s.ctx, s.duration)
	defer cancel()
	defer context.AfterFunc(interrupt, cancel)()
	var all sync.WaitGroup
	for i := range s.workers {
		all.Go(func() { s.start(inMesh, i, 1) })
	}
	all.Wait()
	for i, role := range outsideMesh {
		if !onHosts() {
			s.start(role, s.workers+i, 1)
		}
	}

	metered, unmeter := context.WithCancel(s.ctx)
	all.Go(func() { s.lag.Measure(metered) })
	all.Go(func() {
		for clock.Sleep(ctx, reportEvery) {
			if s.options.faults > 0 && s.counters.faults() >= s.options.faults {
				cancel()
			}
		}
		s.assign(command{Task: stop}, func(c *child) bool { return c.role != inMesh })
	})
	if err := s.mesh().run(ctx, s.seed, 0); err != nil {
		s.fail(err)
	}
	unmeter()
	all.Wait()
	s.assign(command{Task: stop}, func(c *child) bool { return c.role == inMesh })
}

// announce changes the current command, and sends it to every worker.
func (s *soak) announce(change func(*command)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.current)
	for _, c := range s.children {
		if c != nil {
			c.send(s.current)
		}
	}
}

// assign gives the task of a command to the chosen workers, and returns them.
func (s *soak) assign(o command, chosen func(*child) bool) (assigned []*child) {
	s.mu.Lock()
	defer s.mu.Unlock()
	whole := s.current
	whole.Task, whole.Victim = o.Task, o.Victim
	for _, c := range s.children {
		if c != nil && chosen(c) {
			c.send(whole)
			assigned = append(assigned, c)
		}
	}
	return assigned
}

package main

import (
	"cmp"
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry/internal/test/fault"
)

// The mesh is the parent's arena: workers that each lend to all the others, over every kind of link.
func (s *soak) mesh() *arena {
	a := &arena{
		tally: &s.tally, name: "the mesh", timeout: s.peerTimeout, patience: patience(s.peerTimeout), lag: &s.lag,
		round: func() (result, error) { return s.ask(order{Task: lendOnce}, nil) },
		kinds: []kind{{"kill", losing, s.kill}, {"pause, short", lasting, s.shortPause}, {"pause, long", losing, s.longPause}},
	}
	a.proxies = func() (all []*fault.Proxy) {
		for _, c := range s.children[:s.workers] {
			all = append(all, c.proxies...)
		}
		for _, proxy := range all {
			proxy.Forget()
		}
		return all
	}
	return a
}

// ask gives a task to the workers of the mesh, except one, and waits until they have done it or gone.
func (s *soak) ask(o order, except *child) (all result, err error) {
	for _, c := range s.assign(o, func(c *child) bool { return c.role == inMesh && c != except }) {
		select {
		case r := <-c.results[o.Task]:
			all = result{cmp.Or(all.Loss, r.Loss), max(all.Lag, r.Lag)}
		case <-c.gone:
		}
	}
	return all, context.Cause(s.ctx)
}

func (s *soak) victim(b blow) *child { return s.children[b.random.IntN(s.workers)] }

func (s *soak) kill(b blow) time.Duration {
	victim := s.victim(b)
	victim.killed.Store(true)
	_ = victim.cmd.Process.Signal(syscall.SIGKILL) // follow deals with one that has gone already
	b.resume()
	<-victim.gone
	s.announce(func(o *order) { o.Tickets[victim.index] = nil })
	s.start(inMesh, victim.index, victim.run+1)
	return 0
}

// pause reports no silence, since the victim counts it as lag.
func (s *soak) pause(b blow, while func(victim *child)) time.Duration {
	victim := s.victim(b)
	err := victim.process.Freeze()
	b.resume()
	if err == nil {
		while(victim)
		err = victim.process.Thaw()
	}
	if err != nil {
		<-victim.gone // its own complaint says more
		s.fail(fmt.Errorf("pausing %s: %w", victim.name(), err))
	}
	return 0
}

func (s *soak) shortPause(b blow) time.Duration {
	return s.pause(b, func(*child) { b.wait(0.05, 0.9) })
}

// longPause lasts until the others have given up on writes that they began in it.
func (s *soak) longPause(b blow) time.Duration {
	return s.pause(b, func(victim *child) {
		_, _ = s.ask(order{Task: probeVictim, Victim: victim.index}, victim) // the round has the error too
		if b.random.IntN(2) == 0 {
			b.wait(0, 1)
		}
	})
}

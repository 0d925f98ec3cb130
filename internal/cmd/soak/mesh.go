package main

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry/internal/test/fault"
)

// mesh is the parent's scenario: workers that each share memory with all the
// others, over every path.
func (s *soak) mesh() *scenario {
	a := &scenario{
		counters: &s.counters, name: "the mesh", timeout: s.peerTimeout, patience: patience(s.peerTimeout), lag: &s.lag,
		round: func() (result, error) { return s.ask(command{Task: oneRound}, nil) },
		kinds: []faultKind{{"kill", losesPeer, s.kill}, {"pause, short", lingering, s.shortPause}, {"pause, long", losesPeer, s.longPause}},
	}
	if onHosts() {
		a.kinds = append(a.kinds, s.interfaceFaults()...)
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
func (s *soak) ask(o command, except *child) (all result, err error) {
	for _, c := range s.assign(o, func(c *child) bool { return c.role == inMesh && c != except }) {
		select {
		case r := <-c.results[o.Task]:
			all = result{cmp.Or(all.Loss, r.Loss), max(all.Lag, r.Lag)}
		case <-c.gone:
		}
	}
	return all, context.Cause(s.ctx)
}

func (s *soak) victim(in injection) *child { return s.children[in.random.IntN(s.workers)] }

func (s *soak) kill(in injection) time.Duration {
	victim := s.victim(in)
	victim.killed.Store(true)
	_ = victim.cmd.Process.Signal(syscall.SIGKILL) // follow deals with one that has gone already
	in.resume()
	<-victim.gone
	s.announce(func(o *command) { o.Tickets[victim.index] = nil })
	s.start(inMesh, victim.index, victim.instance+1)
	return 0
}

// pause reports no silence, since the victim counts it as lag.
func (s *soak) pause(in injection, while func(victim *child)) time.Duration {
	victim := s.victim(in)
	err := victim.process.Freeze()
	in.resume()
	if err == nil {
		while(victim)
		err = victim.process.Thaw()
	}
	if err != nil {
		<-victim.gone // its own error says more
		s.fail(fmt.Errorf("pausing %s: %w", victim.name(), err))
	}
	return 0
}

func (s *soak) shortPause(in injection) time.Duration {
	return s.pause(in, func(*child) { in.wait(0.05, 0.9) })
}

// longPause lasts until the others have given up on writes that they began in it.
func (s *soak) longPause(in injection) time.Duration {
	return s.pause(in, func(victim *child) {
		_, _ = s.ask(command{Task: probeVictim, Victim: victim.index}, victim) // the round has the error too
		if in.random.IntN(2) == 0 {
			in.wait(0, 1)
		}
	})
}

// A member is a worker's part in the mesh.
type member struct {
	*worker
	neighbours  []*neighbour
	lagReported time.Duration
}

// A neighbour is one other worker, over one path.
type neighbour struct {
	*testAgent
	other   int
	ticket  string // of the instance that handles lead to
	handles atomic.Pointer[peerHandles]
}

func (w *worker) joinMesh() *member {
	m, addresses := &member{worker: w}, map[path]agentAddress{}
	for _, l := range paths() {
		e := w.open(w.command().Name, l, l.config(w.command().PeerTimeout), anySize)
		addresses[l] = agentAddress{e.agent.Addr(), e.agent.Ticket()}
		for other := range w.command().Tickets {
			if other != w.command().Index {
				m.neighbours = append(m.neighbours, &neighbour{testAgent: e, other: other})
			}
		}
	}
	w.report(report{Addresses: addresses})
	return m
}

func (m *member) round() {
	losses := make([]string, len(m.neighbours))
	var all sync.WaitGroup
	for i, s := range m.neighbours {
		all.Go(func() { losses[i] = s.round() })
	}
	all.Wait()
	lag := m.lag.Total() - m.lagReported
	m.lagReported += lag
	m.report(report{Task: oneRound, Result: result{cmp.Or(losses...), lag}})
}

// round connects only to a new instance. One that was lost has to come back by
// itself.
func (s *neighbour) round() (loss string) {
	ticket := s.command().Tickets[s.other][s.path]
	if ticket == "" {
		return "a worker has not started yet"
	}
	if ticket != s.ticket {
		s.handles.Swap(s.connect(ticket, s.command().Index)).close()
		s.ticket = ticket
	}
	return s.exercise(s.handles.Load(), 3)
}

func (m *member) probe(victim int) {
	var all sync.WaitGroup
	for _, s := range m.neighbours {
		if s.other == victim {
			all.Go(func() { s.probe(s.handles.Load()) })
		}
	}
	all.Wait()
	m.report(report{Task: probeVictim})
}

package main

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"
)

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

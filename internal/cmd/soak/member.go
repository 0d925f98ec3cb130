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
	sides       []*side
	lagReported time.Duration
}

// A side is the way to one other worker, over one kind of link.
type side struct {
	*endpoint
	other  int
	ticket string // of the run that kept is for
	kept   atomic.Pointer[keepsake]
}

func (w *worker) joinMesh() *member {
	m, doors := &member{worker: w}, map[link]door{}
	for _, l := range links() {
		e := w.open(w.order().Name, l, l.config(w.order().PeerTimeout), anySize)
		doors[l] = door{e.agent.Addr(), e.agent.Ticket()}
		for other := range w.order().Tickets {
			if other != w.order().Index {
				m.sides = append(m.sides, &side{endpoint: e, other: other})
			}
		}
	}
	w.report(report{Doors: doors})
	return m
}

func (m *member) round() {
	losses := make([]string, len(m.sides))
	var all sync.WaitGroup
	for i, s := range m.sides {
		all.Go(func() { losses[i] = s.round() })
	}
	all.Wait()
	lag := m.lag.Total() - m.lagReported
	m.lagReported += lag
	m.report(report{Task: lendOnce, Result: result{cmp.Or(losses...), lag}})
}

// round connects only to a run that is new. One that was lost has to come back by itself.
func (s *side) round() (loss string) {
	ticket := s.order().Tickets[s.other][s.link]
	if ticket == "" {
		return "a worker has not started yet"
	}
	if ticket != s.ticket {
		s.kept.Swap(s.connect(ticket, s.order().Index)).close()
		s.ticket = ticket
	}
	return s.visit(s.kept.Load(), 3)
}

func (m *member) probe(victim int) {
	var all sync.WaitGroup
	for _, s := range m.sides {
		if s.other == victim {
			all.Go(func() { s.probe(s.kept.Load()) })
		}
	}
	all.Wait()
	m.report(report{Task: probeVictim})
}

package main

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/fault"
)

// A wire is two agents in one process, with a link that no others use.
type wire struct {
	ends   [2]*endpoint // the first dials
	kept   [2]atomic.Pointer[keepsake]
	hungUp atomic.Bool
}

// arenas returns those of a worker that is not in the mesh. Their numbers set the mix of faults.
func (w *worker) arenas() (all []*arena) {
	timeout := w.patience() / 2 // however busy the machine, quick faults are no reason to lose a peer
	switch w.order().Role {
	case slowWires:
		for i, l := range []link{overTCP, overTCP, overTCP, overTCP, overTCP, overTLS} {
			all = append(all, w.slowWire(i, l))
		}
	case mixedWires:
		for i, l := range links() {
			all = append(all, w.quickWire(i, l, timeout))
		}
	case plainWires:
		for i := range 3 {
			all = append(all, w.quickWire(i, overTCP, timeout))
		}
	case teams:
		for i, l := range []link{overTCP, overTCP, overTCP, overTLS} {
			all = append(all, w.newTeam(i, l, timeout))
		}
	}
	return all
}

func (w *worker) slowWire(index int, l link) *arena {
	a, r := w.newWire(index, l, w.order().PeerTimeout)
	a.kinds = []kind{
		{"outage, short", lasting, blow.shortOutage},
		{"outage, long", losing, r.longOutage},
		{"one connection silent", lasting, blow.swallow},
		{"congestion", lasting, blow.congest},
	}
	return a
}

func (w *worker) quickWire(index int, l link, timeout time.Duration) *arena {
	a, r := w.newWire(index, l, timeout)
	m := w.newMapping(r)
	a.kinds = []kind{{"memory truncated", passing, m.truncate}, {"memory protected", passing, m.protect}}
	if l != overShm {
		a.kinds = append(a.kinds, slices.Repeat([]kind{{"reset", passing, blow.reset}, {"cut", passing, blow.cut}}, 2)...)
	}
	a.kinds = append(slices.Repeat(a.kinds, 3), kind{"Peer.Close", losing, r.hangUp})
	return a
}

func (w *worker) newArena(name string, timeout time.Duration, proxies []*fault.Proxy, round func() (loss string)) *arena {
	return &arena{
		tally: &w.tally, name: name, timeout: timeout, patience: w.patience(), lag: &w.lag,
		proxies: func() []*fault.Proxy { return proxies },
		round:   func() (result, error) { return result{Loss: round()}, nil },
	}
}

func (w *worker) newProxy(to string) *fault.Proxy {
	proxy := must(fault.NewProxy(to))
	w.atEnd = append(w.atEnd, proxy.Close)
	return proxy
}

func (w *worker) newWire(index int, l link, timeout time.Duration) (*arena, *wire) {
	r, name := new(wire), fmt.Sprint("wire ", index)
	var proxies []*fault.Proxy
	for i, part := range []string{"'s dialer", "'s acceptor"} {
		config := l.config(timeout)
		if l != overShm { // either side may dial again, so each is behind a proxy
			proxies = append(proxies, w.newProxy(""))
			config.Advertise = []string{proxies[i].Addr()}
		}
		r.ends[i] = w.open(name+part, l, config, modestSize)
		if l != overShm {
			proxies[i].SetTarget(r.ends[i].agent.Addr())
		}
	}
	r.hungUp.Store(true)
	return w.newArena(fmt.Sprintf("%s over %s", name, l), timeout, proxies, r.round), r
}

// round connects only after a Peer.Close. A peer that was lost has to come back by itself.
func (r *wire) round() (loss string) {
	if r.hungUp.Swap(false) {
		r.connect()
	}
	var other sync.WaitGroup
	var theirs string
	other.Go(func() { theirs = r.ends[1].visit(r.kept[1].Load(), 1) })
	loss = r.ends[0].visit(r.kept[0].Load(), 1)
	other.Wait()
	return cmp.Or(loss, theirs)
}

func (r *wire) connect() {
	r.kept[0].Swap(r.ends[0].connect(r.ends[1].agent.Ticket(), 0)).close()
	acceptor := r.ends[1]
	defer acceptor.watch("listing a new peer")()
	for ; ; time.Sleep(time.Millisecond) {
		for _, peer := range acceptor.agent.Peers() {
			if k := acceptor.keep(peer, 0); k != nil {
				r.kept[1].Swap(k).close()
				return
			}
		}
	}
}

// hangUp closes the peer on one side, whatever is going on with it.
func (r *wire) hangUp(b blow) time.Duration {
	b.resume()
	side := b.random.IntN(2)
	other := r.kept[1-side].Load().peer.Peer.Done()
	check(r.kept[side].Load().peer.Close())
	<-other
	r.hungUp.Store(true)
	return 0
}

// longOutage ends the moment that a write which began in it has failed. The proxy then delivers what it has held.
func (r *wire) longOutage(b blow) time.Duration {
	side := b.random.IntN(2)
	r.ends[side].probe(r.kept[side].Load())
	b.resume()
	for _, kind := range []ferry.EventKind{ferry.PeerLeft, ferry.PeerJoined} {
		r.ends[side].await(func(event ferry.Event) bool { return event.Kind == kind })
	}
	return 0
}

// await skips events until one matches.
func (e *endpoint) await(matches func(ferry.Event) bool) ferry.Event {
	defer e.watch("the wait for an event")()
	for {
		if event := must(e.agent.NextEvent(e.ctx)); matches(event) {
			return event
		}
	}
}

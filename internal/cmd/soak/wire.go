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

// A pair is two agents in one process, with a link that no others use.
type pair struct {
	ends    [2]*testAgent // the first dials
	handles [2]atomic.Pointer[peerHandles]
	closed  atomic.Bool
}

// scenarios returns those of a worker that is not in the mesh. Their numbers
// set the mix of faults.
func (w *worker) scenarios() (all []*scenario) {
	timeout := w.patience() / 2 // however busy the machine, quick faults are no reason to lose a peer
	switch w.command().Role {
	case slowPairs:
		for i, l := range []path{overTCP, overTCP, overTCP, overTCP, overTCP, overTLS} {
			all = append(all, w.slowPair(i, l))
		}
	case mixedPairs:
		for i, l := range paths() {
			all = append(all, w.quickPair(i, l, timeout))
		}
	case plainPairs:
		for i := range 3 {
			all = append(all, w.quickPair(i, overTCP, timeout))
		}
	case groups:
		for i, l := range []path{overTCP, overTCP, overTCP, overTLS} {
			all = append(all, w.newGroup(i, l, timeout))
		}
	}
	return all
}

func (w *worker) slowPair(index int, l path) *scenario {
	a, r := w.newPair(index, l, w.command().PeerTimeout)
	a.kinds = []faultKind{
		{"outage, short", lingering, injection.shortOutage},
		{"outage, long", losesPeer, r.longOutage},
		{"one connection silent", lingering, injection.silenceOne},
		{"congestion", lingering, injection.congest},
	}
	return a
}

func (w *worker) quickPair(index int, l path, timeout time.Duration) *scenario {
	a, r := w.newPair(index, l, timeout)
	m := w.newMapping(r)
	a.kinds = []faultKind{{"memory truncated", transient, m.truncate}, {"memory protected", transient, m.protect}}
	if l != overShm {
		a.kinds = append(a.kinds, slices.Repeat([]faultKind{{"reset", transient, injection.reset}, {"cut", transient, injection.cut}}, 2)...)
	}
	a.kinds = append(slices.Repeat(a.kinds, 3), faultKind{"Peer.Close", losesPeer, r.closePeer})
	return a
}

func (w *worker) newScenario(name string, timeout time.Duration, proxies []*fault.Proxy, round func() (loss string)) *scenario {
	return &scenario{
		counters: &w.counters, name: name, timeout: timeout, patience: w.patience(), lag: &w.lag,
		proxies: func() []*fault.Proxy { return proxies },
		round:   func() (result, error) { return result{Loss: round()}, nil },
	}
}

func (w *worker) newProxy(to string) *fault.Proxy {
	proxy := must(fault.NewProxy(to))
	w.atEnd = append(w.atEnd, proxy.Close)
	return proxy
}

func (w *worker) newPair(index int, l path, timeout time.Duration) (*scenario, *pair) {
	r, name := new(pair), fmt.Sprint("pair ", index)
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
	r.closed.Store(true)
	return w.newScenario(fmt.Sprintf("%s over %s", name, l), timeout, proxies, r.round), r
}

// round connects only after a Peer.Close. A peer that was lost has to come back by itself.
func (p *pair) round() (loss string) {
	if p.closed.Swap(false) {
		p.connect()
	}
	var other sync.WaitGroup
	var theirs string
	other.Go(func() { theirs = p.ends[1].exercise(p.handles[1].Load(), 1) })
	loss = p.ends[0].exercise(p.handles[0].Load(), 1)
	other.Wait()
	return cmp.Or(loss, theirs)
}

func (p *pair) connect() {
	p.handles[0].Swap(p.ends[0].connect(p.ends[1].agent.Ticket(), 0)).close()
	acceptor := p.ends[1]
	defer acceptor.watch("listing a new peer")()
	for ; ; time.Sleep(time.Millisecond) {
		for _, peer := range acceptor.agent.Peers() {
			if k := acceptor.openHandles(peer, 0); k != nil {
				p.handles[1].Swap(k).close()
				return
			}
		}
	}
}

// closePeer closes the peer on one side, whatever is going on with it.
func (p *pair) closePeer(in injection) time.Duration {
	in.resume()
	side := in.random.IntN(2)
	other := p.handles[1-side].Load().peer.Peer.Done()
	check(p.handles[side].Load().peer.Close())
	<-other
	p.closed.Store(true)
	return 0
}

// longOutage ends the moment that a write which began in it has failed. The proxy then delivers what it has held.
func (p *pair) longOutage(in injection) time.Duration {
	side := in.random.IntN(2)
	p.ends[side].probe(p.handles[side].Load())
	in.resume()
	for _, kind := range []ferry.EventKind{ferry.PeerLeft, ferry.PeerJoined} {
		p.ends[side].await(func(event ferry.Event) bool { return event.Kind == kind })
	}
	return 0
}

// await skips events until one matches.
func (a *testAgent) await(matches func(ferry.Event) bool) ferry.Event {
	defer a.watch("the wait for an event")()
	for {
		if event := must(a.agent.NextEvent(a.ctx)); matches(event) {
			return event
		}
	}
}

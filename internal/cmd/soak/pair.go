package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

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

const mappingSize = maxSize + 1

// A mapping is a file in memory, whose end is taken away under a copy between a
// pair.
type mapping struct {
	*pair
	file   *os.File
	memory []byte
}

func (w *worker) newMapping(r *pair) *mapping {
	file := must(os.CreateTemp("", "ferry-soak"))
	check(errors.Join(os.Remove(file.Name()), file.Truncate(mappingSize)))
	memory := must(unix.Mmap(int(file.Fd()), 0, mappingSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
	w.atEnd = append(w.atEnd, func() { check(errors.Join(unix.Munmap(memory), file.Close())) })
	return &mapping{r, file, memory}
}

func (m *mapping) truncate(in injection) time.Duration {
	m.damageUnderCopy(in, func(from int) error { return m.file.Truncate(int64(from)) })
	check(m.file.Truncate(mappingSize))
	return 0
}

func (m *mapping) protect(in injection) time.Duration {
	m.damageUnderCopy(in, func(from int) error { return unix.Mprotect(m.memory[from:], unix.PROT_NONE) })
	check(unix.Mprotect(m.memory, unix.PROT_READ|unix.PROT_WRITE))
	return 0
}

// damageUnderCopy does the damage just after a copy has started. The mapping
// may be either side's, and source or destination.
func (m *mapping) damageUnderCopy(in injection, damage func(from int) error) {
	in.resume()
	side, own, write := in.random.IntN(2), in.random.IntN(2) == 0, in.random.IntN(2) == 0
	e, owner, want := m.ends[side], m.ends[1-side], content(randomKey(), modestSize())
	good := in.random.IntN(len(want)) / os.Getpagesize() * os.Getpagesize()

	dst, src, readable := make([]byte, len(want)), m.memory[:len(want)], len(want)
	if own != write {
		dst, src, readable = src, dst, good
	}
	copy(src, want)
	mine, theirs := dst, src
	if write {
		mine, theirs = src, dst
	}
	local, shared := must(e.agent.Register(mine)), must(owner.agent.Register(theirs))
	share := must(owner.agent.Share(shared.All(), ferry.ShareOptions{Access: ferry.Read | ferry.Write}))
	remote := must(m.handles[side].Load().peer.Open(e.ctx, share.Name()))
	to, from := local, remote
	if write {
		to, from = remote, local
	}
	request := must(e.agent.Prepare(to.All(), from.All()))

	check(errors.Join(request.Start(e.ctx, ferry.CopyOptions{}), damage(good)))
	if err := request.Wait(); err != nil {
		wantFault(err, own)
	} else if i := mismatch(dst[:readable], want); i >= 0 {
		check(violation(1, "a copy over %s succeeded as its memory was taken away, but byte %d of %d is wrong", e.path, i, len(want)))
	}
	// The first may have outrun the damage, and this one cannot.
	_ = request.Start(e.ctx, ferry.CopyOptions{Notify: []byte(never)}) // Wait has its error too
	wantFault(request.Wait(), own)
	wantFault(owner.await(func(event ferry.Event) bool { return string(event.Notify) == never }).Err, false)
	check(errors.Join(request.Close(), remote.Close(), local.Close(), shared.Close()))
}

func wantFault(err error, own bool) {
	if err == nil || !strings.Contains(err.Error(), "has faulted") || (own && !errors.Is(err, syscall.EFAULT)) {
		check(errors.Join(errors.New("a copy of memory that faults has not failed as it should"), err))
	}
}

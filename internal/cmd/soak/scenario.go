package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/test/fault"
)

// A scenario is some agents that get one fault at a time, so that the cause of
// a loss is known. Many scenarios run at once.
type scenario struct {
	*counters
	name     string
	timeout  time.Duration // the agents' PeerTimeout
	patience time.Duration
	kinds    []faultKind
	lag      *fault.Lag // of this process
	proxies  func() []*fault.Proxy
	// round makes a few copies on every link, and returns once they have ended.
	round func() (result, error)
}

type result struct {
	Loss string        // a peer that has been lost since the last round
	Lag  time.Duration // of other processes since then
}

// A faultKind is one kind of fault.
type faultKind struct {
	name     string
	severity severity
	// inject starts with the proxies stalled in mid-traffic. It returns once the
	// fault is over, with the longest time for which that has silenced every
	// connection.
	inject func(injection) (silence time.Duration)
}

// A severity is what a fault may do.
type severity int

const (
	transient severity = iota // nothing is lost
	lingering                 // nothing is lost, but it takes one more round to be sure
	losesPeer                 // a peer is lost
)

// maxBurst is how many transient faults may follow each other at once. It takes
// 8 broken links to fail a transfer.
const maxBurst = 4

// An injection is one fault, or a burst of them.
type injection struct {
	ctx     context.Context // ends when the faults are to stop, which cuts this one short
	timeout time.Duration
	times   int
	proxies []*fault.Proxy // none on shared memory
	proxy   *fault.Proxy   // the one whose traffic triggered it
	random  *rand.Rand
}

// run injects every kind in a random order, again and again. Its choices do not
// depend on timing, so a seed gives the same faults each time.
func (s *scenario) run(ctx context.Context, seed, stream uint64) error {
	random := rand.New(rand.NewPCG(seed, stream))
	if _, err := s.awaitRecovery(); err != nil {
		return fmt.Errorf("%s, before any fault: %w", s.name, err)
	}
	for ctx.Err() == nil {
		for _, i := range random.Perm(len(s.kinds)) {
			if ctx.Err() != nil {
				break
			}
			k, in := s.kinds[i], injection{ctx: ctx, timeout: s.timeout, times: 1, random: rand.New(rand.NewPCG(random.Uint64(), 0))}
			if k.severity == transient {
				in.times += random.IntN(maxBurst)
			}
			if err := s.injectAndCheck(k, in); err != nil {
				return fmt.Errorf("%s, under %q: %w", s.name, k.name, err)
			}
			s.add(faultPrefix+k.name, int64(in.times))
		}
	}
	return nil
}

// injectAndCheck makes one injection, and checks that no healthy peer was lost.
func (s *scenario) injectAndCheck(k faultKind, in injection) error {
	lagBefore := s.lag.Total()
	r, silence, err := s.injectUnderLoad(k, in)
	if err == nil && (k.severity != transient || r.Loss != "") {
		var after result
		after, err = s.awaitRecovery()
		r.add(after)
	}
	lag := r.Lag + s.lag.Total() - lagBefore
	switch {
	case err != nil || r.Loss == "" || k.severity == losesPeer:
		return err
	case silence+lag < s.timeout:
		return fmt.Errorf("a healthy peer was lost, after s silence of %v and pauses of %v: %s", silence, lag, r.Loss)
	}
	s.add("peers lost because the machine was busy", 1)
	return nil
}

// injectUnderLoad makes rounds until the fault is over. A byte that passes
// triggers it, so it always meets traffic.
func (s *scenario) injectUnderLoad(k faultKind, in injection) (all result, silence time.Duration, err error) {
	in.proxies = s.proxies()
	triggered := in.arm()

	var injector sync.WaitGroup
	var begun atomic.Bool
	over, abandoned := make(chan struct{}), make(chan struct{})
	injector.Go(func() {
		defer close(over)
		for left := in.times; left > 0; left-- {
			select {
			case in.proxy = <-triggered:
			case <-abandoned:
				return
			}
			begun.Store(true)
			for _, proxy := range in.proxies {
				proxy.StallAfter(0)
			}
			silence = k.inject(in)
			if left > 1 {
				triggered = in.arm() // often in the next link's handshake
			}
		}
		in.resume()
	})
	for deadline := time.Now().Add(s.patience); err == nil && !isClosed(over); {
		var r result
		r, err = s.round()
		if time.Now().After(deadline) {
			return all, 0, violation(6, "the fault has not ended after %v\n\n%s", s.patience, stacks())
		}
		all.add(r)
		if begun.Load() && k.severity != transient { // the links that still work must not take every processor meanwhile
			select {
			case <-over:
			case <-time.After(min(s.timeout/3, time.Second)):
			}
		}
	}
	close(abandoned)
	injector.Wait()
	return all, silence, err
}

// arm stalls each proxy after some bytes, and sends the first that does. With no proxy it sends nil in a moment.
func (in injection) arm() <-chan *fault.Proxy {
	triggered, bytes := make(chan *fault.Proxy, 1), 1+in.random.IntN(1<<(8+in.random.IntN(9)))
	if len(in.proxies) == 0 {
		time.AfterFunc(time.Duration(bytes)*10, func() { triggered <- nil })
	}
	var first sync.Once
	for _, proxy := range in.proxies {
		proxy.After(bytes, func() { first.Do(func() { triggered <- proxy }) })
	}
	return triggered
}

// awaitRecovery makes rounds until one loses nothing, which shows that every
// link works again.
func (s *scenario) awaitRecovery() (all result, err error) {
	for deadline := time.Now().Add(s.patience); ; time.Sleep(10 * time.Millisecond) {
		r, err := s.round()
		all.add(r)
		if err != nil || r.Loss == "" {
			return all, err
		}
		if time.Now().After(deadline) {
			return all, violation(6, "a peer has not come back after %v: %s", s.patience, r.Loss)
		}
	}
}

func (r *result) add(more result) {
	r.Lag += more.Lag
	if r.Loss == "" {
		r.Loss = more.Loss
	}
}

// The faults of the network follow. A short one lasts for less than PeerTimeout.

func (in injection) resume() {
	for _, proxy := range in.proxies {
		proxy.Resume()
	}
}

// wait lets a random number of timeouts pass, and returns how long that took.
func (in injection) wait(from, to float64) time.Duration {
	began := time.Now()
	clock.Sleep(in.ctx, time.Duration((from+(to-from)*in.random.Float64())*float64(in.timeout)))
	return time.Since(began)
}

// one picks a connection that is open.
func (in injection) one() int { return int(in.random.Float64() * float64(in.proxy.Forget())) }

func (in injection) oneOrAll() int {
	if one := in.one(); in.random.IntN(2) == 0 {
		return one
	}
	return fault.Any
}

func (in injection) reset() time.Duration {
	in.proxy.Reset(in.oneOrAll())
	return 0
}

func (in injection) cut() time.Duration {
	in.proxy.Cut(in.oneOrAll())
	return 0
}

func (in injection) shortOutage() time.Duration { return in.wait(0.05, 0.9) }

// silenceOne passes nothing on one connection for so long that the link is
// replaced, and then lets its stale bytes through.
func (in injection) silenceOne() time.Duration {
	in.resume()
	in.proxy.Hold(in.one())
	in.wait(1, 2)
	return 0
}

// congest slows every connection, and stops one after another as TCP's back-off does.
func (in injection) congest() time.Duration {
	in.resume()
	for range 4 {
		in.proxy.Delay(fault.Any, time.Duration(in.random.Float64()*float64(in.timeout/50)))
		held := in.one()
		in.proxy.Hold(held)
		in.wait(0.1, 0.7)
		in.proxy.Release(held)
	}
	return 0
}

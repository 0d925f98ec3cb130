package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/test/fault"
)

// An arena is some agents that suffer one fault at a time, so that it is known which is to blame for a loss. Many
// arenas run at once.
type arena struct {
	*tally
	name     string
	timeout  time.Duration // the agents' PeerTimeout
	patience time.Duration
	kinds    []kind
	lag      *fault.Lag // of this process
	proxies  func() []*fault.Proxy
	// round makes a few copies on every link, and returns once they have ended.
	round func() (result, error)
}

type result struct {
	Loss string        // a peer that has been lost since the last round
	Lag  time.Duration // of other processes since then
}

// A kind is a kind of fault.
type kind struct {
	name string
	harm harm
	// deal starts with the proxies stalled in mid-traffic. It returns once the fault is over, with the longest time for
	// which that has silenced every connection.
	deal func(blow) (silence time.Duration)
}

// A harm is what a fault may do.
type harm int

const (
	passing harm = iota // nothing is lost
	lasting             // nothing is lost, but it takes one more round to be sure
	losing              // a peer is lost
)

// maxVolley is how many passing faults may follow each other at once. It takes 8 broken links to fail a run.
const maxVolley = 4

// A blow is one fault, or a volley of them.
type blow struct {
	ctx     context.Context // ends with the storm, which cuts the fault short
	timeout time.Duration
	times   int
	proxies []*fault.Proxy // none on shared memory
	proxy   *fault.Proxy   // the one whose traffic has set it off
	random  *rand.Rand
}

// torment deals every kind in a random order, again and again. What it draws does not depend on timing, so a seed
// gives the same faults each time.
func (a *arena) torment(ctx context.Context, seed, stream uint64) error {
	random := rand.New(rand.NewPCG(seed, stream))
	if _, err := a.settle(); err != nil {
		return fmt.Errorf("%s, before any fault: %w", a.name, err)
	}
	for ctx.Err() == nil {
		for _, i := range random.Perm(len(a.kinds)) {
			if ctx.Err() != nil {
				break
			}
			k, b := a.kinds[i], blow{ctx: ctx, timeout: a.timeout, times: 1, random: rand.New(rand.NewPCG(random.Uint64(), 0))}
			if k.harm == passing {
				b.times += random.IntN(maxVolley)
			}
			if err := a.suffer(k, b); err != nil {
				return fmt.Errorf("%s, under %q: %w", a.name, k.name, err)
			}
			a.add(faultPrefix+k.name, int64(b.times))
		}
	}
	return nil
}

// suffer deals one blow, and judges what came of it.
func (a *arena) suffer(k kind, b blow) error {
	lagBefore := a.lag.Total()
	r, silence, err := a.strike(k, b)
	if err == nil && (k.harm != passing || r.Loss != "") {
		var after result
		after, err = a.settle()
		r.add(after)
	}
	lag := r.Lag + a.lag.Total() - lagBefore
	switch {
	case err != nil || r.Loss == "" || k.harm == losing:
		return err
	case silence+lag < a.timeout:
		return fmt.Errorf("a healthy peer was lost, after a silence of %v and pauses of %v: %s", silence, lag, r.Loss)
	}
	a.add("peers lost because the machine was busy", 1)
	return nil
}

// strike makes rounds until the fault has come and gone. A byte that passes sets it off, so it always meets traffic.
func (a *arena) strike(k kind, b blow) (all result, silence time.Duration, err error) {
	b.proxies = a.proxies()
	struck := b.arm()

	var dealer sync.WaitGroup
	var begun atomic.Bool
	over, abandoned := make(chan struct{}), make(chan struct{})
	dealer.Go(func() {
		defer close(over)
		for left := b.times; left > 0; left-- {
			select {
			case b.proxy = <-struck:
			case <-abandoned:
				return
			}
			begun.Store(true)
			for _, proxy := range b.proxies {
				proxy.StallAfter(0)
			}
			silence = k.deal(b)
			if left > 1 {
				struck = b.arm() // often in the next link's handshake
			}
		}
		b.resume()
	})
	for deadline := time.Now().Add(a.patience); err == nil && !isClosed(over); {
		var r result
		r, err = a.round()
		if time.Now().After(deadline) {
			return all, 0, broke(6, "the fault has not ended after %v\n\n%s", a.patience, stacks())
		}
		all.add(r)
		if begun.Load() && k.harm != passing { // the links that still work must not take every processor meanwhile
			select {
			case <-over:
			case <-time.After(min(a.timeout/3, time.Second)):
			}
		}
	}
	close(abandoned)
	dealer.Wait()
	return all, silence, err
}

// arm stalls each proxy after some bytes, and sends the first that does. With no proxy it sends nil in a moment.
func (b blow) arm() <-chan *fault.Proxy {
	struck, bytes := make(chan *fault.Proxy, 1), 1+b.random.IntN(1<<(8+b.random.IntN(9)))
	if len(b.proxies) == 0 {
		time.AfterFunc(time.Duration(bytes)*10, func() { struck <- nil })
	}
	var first sync.Once
	for _, proxy := range b.proxies {
		proxy.After(bytes, func() { first.Do(func() { struck <- proxy }) })
	}
	return struck
}

// settle makes rounds until one loses nothing, which shows that every link works again.
func (a *arena) settle() (all result, err error) {
	for deadline := time.Now().Add(a.patience); ; time.Sleep(10 * time.Millisecond) {
		r, err := a.round()
		all.add(r)
		if err != nil || r.Loss == "" {
			return all, err
		}
		if time.Now().After(deadline) {
			return all, broke(6, "a peer has not come back after %v: %s", a.patience, r.Loss)
		}
	}
}

func (r *result) add(more result) {
	r.Lag += more.Lag
	if r.Loss == "" {
		r.Loss = more.Loss
	}
}

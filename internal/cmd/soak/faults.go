package main

import (
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/test/fault"
)

// This file has the faults of the network. A short one lasts for less than PeerTimeout.

func (b blow) resume() {
	for _, proxy := range b.proxies {
		proxy.Resume()
	}
}

// wait lets a random number of timeouts pass, and returns how long that took.
func (b blow) wait(from, to float64) time.Duration {
	began := time.Now()
	clock.Sleep(b.ctx, time.Duration((from+(to-from)*b.random.Float64())*float64(b.timeout)))
	return time.Since(began)
}

// one picks a connection that is open.
func (b blow) one() int { return int(b.random.Float64() * float64(b.proxy.Forget())) }

func (b blow) oneOrAll() int {
	if one := b.one(); b.random.IntN(2) == 0 {
		return one
	}
	return fault.Any
}

func (b blow) reset() time.Duration {
	b.proxy.Reset(b.oneOrAll())
	return 0
}

func (b blow) cut() time.Duration {
	b.proxy.Cut(b.oneOrAll())
	return 0
}

func (b blow) shortOutage() time.Duration { return b.wait(0.05, 0.9) }

// swallow passes nothing on one connection for so long that the link is replaced, and then lets its stale bytes through.
func (b blow) swallow() time.Duration {
	b.resume()
	b.proxy.Hold(b.one())
	b.wait(1, 2)
	return 0
}

// congest slows every connection, and stops one after another as TCP's back-off does.
func (b blow) congest() time.Duration {
	b.resume()
	for range 4 {
		b.proxy.Delay(fault.Any, time.Duration(b.random.Float64()*float64(b.timeout/50)))
		held := b.one()
		b.proxy.Hold(held)
		b.wait(0.1, 0.7)
		b.proxy.Release(held)
	}
	return 0
}

package main

import (
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/test/fault"
)

// This file has the faults of the network. A short one lasts for less than PeerTimeout.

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

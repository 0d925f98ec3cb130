package engine

import (
	"time"

	"github.com/ferry-xfer/ferry/internal/mem/staging"
)

// This file lets a long link have more in flight than its reserved slots allow, and bounds the memory that this takes.
//
// A chunk in a reserved slot is bounded by fixed limits, and both agents always have memory for it. Any other needs room
// in its lane's window. It takes what memory it needs from each agent's budget, and an owner that has none refuses it.

const (
	// windowGain is the window over the product of rate and round trip. While the window is what limits the rate, it grows
	// by this factor in each round trip.
	windowGain = 2.5
	maxWindow  = 1 << 30
	// minStagedCost keeps a window that tiny staged chunks have opened from being filled with as many full ones.
	minStagedCost = 32 << 10
	// refusalPause is how long a window does not grow, after the peer has had no room.
	refusalPause = time.Second
	// storeDepth is how many chunks in unreserved slots are being read from one store, or written to it, for each lane.
	storeDepth = 4

	// What a request takes from the budget.
	bufferCost = int64(len(staging.Buffer{}))
	workerCost = 8 << 10
	extentCost = 64
	// keptExtents is how many extents an unreserved slot keeps room for between requests, outside the budget.
	keptExtents = 128
)

// A window estimates how many bytes a lane should have in flight. It is guarded by the send queue's lock.
type window struct {
	size, inFlight int64
	delivered      int64 // in all
	minRTT         time.Duration
	pausedUntil    time.Duration
}

// A departure is the state of a window when a chunk was claimed. Its cost is zero if the chunk is not measured.
type departure struct {
	at              time.Duration
	cost, delivered int64
	alone           bool // nothing else was in flight
	staged          bool
}

func (w *window) hasRoom() bool { return w.inFlight < w.size }

func (w *window) depart(c *chunkRange, now time.Duration) departure {
	d := departure{at: now, cost: int64(frameCost + c.size), delivered: w.delivered, alone: w.inFlight == 0, staged: c.staged}
	if c.staged {
		d.cost = max(d.cost, minStagedCost)
	}
	w.inFlight += d.cost
	return d
}

// deliver takes a chunk that has succeeded as a sample of the rate and of the round trip.
func (w *window) deliver(d departure, now time.Duration) {
	w.inFlight -= d.cost
	w.delivered += d.cost
	rtt := max(now-d.at, 1)
	if w.minRTT == 0 || rtt < w.minRTT {
		w.minRTT = rtt
	} else if d.alone { // no queue of this lane's has delayed it, so the path may have grown longer
		w.minRTT = min(rtt, w.minRTT+w.minRTT/8)
	}
	rate := float64(w.delivered-d.delivered) / float64(rtt)
	switch target := int64(min(windowGain*rate*float64(w.minRTT), maxWindow)); {
	case target > w.size && now >= w.pausedUntil:
		w.size = target
	case target < w.size && float64(rtt) > windowGain*float64(w.minRTT): // a low rate with no queue says only that the sender was idle
		w.size = max(target, w.size-d.cost/2)
	}
}

// forget is for a chunk that says nothing of the link.
func (w *window) forget(d departure) { w.inFlight -= d.cost }

// backOff follows a refusal.
func (w *window) backOff(now time.Duration) {
	w.size, w.pausedUntil = min(w.size, w.inFlight)/2, now+refusalPause
}

// borrow takes memory from the agent's budget. What is still out when the link has stopped goes back then.
func (k *link) borrow(size int64) bool {
	left := &k.peer.agent.budget
	if left.Add(-size) < 0 {
		left.Add(size)
		return false
	}
	k.borrowed.Add(size)
	return true
}

func (k *link) repay(size int64) {
	k.borrowed.Add(-size)
	k.peer.agent.budget.Add(size)
}

// A semaphore limits how many workers call one store. A nil one lets all pass.
type semaphore chan struct{}

func (s semaphore) acquire(cancelled <-chan struct{}) bool {
	if s == nil {
		return true
	}
	select {
	case s <- struct{}{}:
		return true
	case <-cancelled:
		return false
	}
}

func (s semaphore) release() {
	if s != nil {
		<-s
	}
}

package engine

import (
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file adds lanes to a live link. One on TCP or shared memory starts with only its first, which is all that an idle peer
// needs, and which carries large transfers too until a bulk lane has come.

const (
	// growthPause follows a lane that could not be made, or a request for one.
	growthPause = time.Second
	// From longRoundTrip the kernel's window may limit a connection, so that even a host with a lane for each processor
	// may gain from more.
	longRoundTrip = 5 * time.Millisecond
)

// growth is part of a link.
type growth struct {
	grower        transport.Grower        // or nil
	tuner         *laneTuner              // or nil
	bulkLanes     atomic.Int32            // that this agent's transfers ask for, and use. It changes under the peer's lock
	stopAccepting func()                  // or nil
	asked         atomic.Uint32           // the lanes that the link's dialer has been asked for
	spread        atomic.Pointer[[]*lane] // the stripes of a Multirail link, once it has bulk lanes

	// These are guarded by the peer's lock.
	dialing   int
	grown     bool // a transfer of either agent has asked for lanes
	notBefore time.Duration
}

// firstBulkLanes is as many as this host is sure to have the cores for.
func firstBulkLanes() int { return min(max(runtime.GOMAXPROCS(0)/2, 2), 4) }

// planGrowth is part of making a link.
func (k *link) planGrowth(grower transport.Grower) {
	processors, lanes := runtime.GOMAXPROCS(0), len(k.lanes())-1
	if grower != nil {
		lanes = min(firstBulkLanes(), k.MaxLanes-1)
	}
	k.grower, k.hasExtraLanes = grower, !k.RMA && lanes >= max(processors, 2)
	k.bulkLanes.Store(int32(lanes))
	most := k.MaxLanes - 1
	if !k.hasExtraLanes { // so nothing else would leave a small request a processor
		most = min(most, processors-1)
	}
	if grower != nil && most > lanes {
		k.tuner = newLaneTuner(lanes, most)
	}
}

// measure follows a bulk chunk that has succeeded. The caller holds the request's lock.
func (k *link) measure(r *Request, size int, roundTrip time.Duration) {
	if k.tuner == nil || r.size <= int64(k.MaxInFlight) || r.waitsOnObjects() || (k.hasExtraLanes && roundTrip < longRoundTrip) {
		return
	}
	lanes := min(len(k.stripes()), int(k.bulkLanes.Load())) // there may be more rails than that
	if k.tuner.add(delivery{size: size, lanes: lanes, began: r.began, now: clock.Now(), roundTrip: roundTrip}) {
		k.workers.Go(k.followTuner)
	}
}

// followTuner leaves the lanes of a failed trial open, since the peer may have a use for them.
func (k *link) followTuner() {
	k.peer.mu.Lock()
	defer k.peer.mu.Unlock()
	if !k.dead.Load() {
		k.bulkLanes.Store(int32(k.tuner.wanted()))
		k.restripe()
	}
}

// growFor is for a bulk transfer that is about to join the lanes. The caller holds the peer's lock.
func (k *link) growFor(size int64) {
	if size > int64(k.StripeAbove) {
		k.grow(1 + int(k.bulkLanes.Load()))
	}
}

func (k *link) acceptLanes() {
	if k.grower != nil && !k.grower.Dials() {
		k.stopAccepting = k.grower.Accept(k.addLane, k.discardLane)
	}
}

// grow has the link get so many lanes in all, if it can. It does not wait for them. The caller holds the peer's lock.
func (k *link) grow(lanes int) {
	lanes = min(lanes, k.MaxLanes)
	missing := lanes - len(k.lanes()) - k.dialing
	k.grown = true
	if k.load != nil && k.dialing == 0 {
		missing = max(missing, k.load.Lacks(k.MaxLanes-1))
	}
	if missing <= 0 || k.grower == nil || k.dead.Load() {
		return
	}
	switch now := clock.Now(); {
	case k.grower.Dials() && now >= k.notBefore:
		k.dialing += missing
		for range missing {
			k.workers.Go(k.dialLane)
		}
	case !k.grower.Dials() && (now >= k.notBefore || lanes > int(k.asked.Load())):
		k.notBefore = now + growthPause
		k.asked.Store(uint32(lanes))
		k.first.out.queueControl(controlGrow)
	}
}

func (k *link) receiveGrow(header wire.Header) error {
	if k.grower == nil || !k.grower.Dials() {
		return wire.Violation("a request for lanes to an agent that cannot dial them")
	}
	k.peer.mu.Lock()
	defer k.peer.mu.Unlock()
	k.grow(int(min(header.Arg, uint32(k.MaxLanes))))
	return nil
}

func (k *link) dialLane() {
	p := k.peer
	lane, err := k.grower.Dial(k.ctx)
	if err != nil && k.ctx.Err() == nil {
		p.agent.config.Logger.Info("a lane could not be added", "peer", p.Name(), "cause", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	k.dialing--
	switch {
	case err == nil:
		k.addLaneLocked(lane)
	case errors.Is(err, errs.ErrLimit) || !k.rails.HasWorkingRail():
		k.notBefore = clock.Now() + growthPause
	default: // that rail now has a pause of its own, and the others make up for it
		k.checkSoon()
	}
}

func (k *link) addLane(t transport.Lane) {
	k.peer.mu.Lock()
	defer k.peer.mu.Unlock()
	k.addLaneLocked(t)
}

func (k *link) addLaneLocked(t transport.Lane) {
	if k.dead.Load() {
		abandonLane(t)
		return
	}
	k.install(newLane(k, t))
}

// install adds a lane to a link that has started. The caller holds the peer's lock.
func (k *link) install(l *lane) {
	l.extra = k.isExtra(l, k.lanes())
	k.all.Store(new(append(slices.Clip(k.lanes()), l)))
	l.transport.OnReady(l.progress)
	l.drop()
	k.restripe()
}

// restripe moves the large or routed transfers that are under way to the lanes that are now in use. The caller holds the peer's lock.
func (k *link) restripe() {
	clear(k.routes)
	k.spreadStripes()
	for e := k.peer.active.First(); e != nil; {
		r := e.Value
		e = e.Next()
		if r.joined != nil && (r.bulk || r.routed != nil) {
			r.leaveQueues()
			r.mu.Lock()
			r.unlockAndJoin()
		}
	}
	k.wakeAll()
}

// discardLane is for a lane that the dialer may be using. While the link lives it gets no goodbye, so that its end breaks the
// link at once. The dialer would otherwise wait for the replies to its chunks.
func (k *link) discardLane(t transport.Lane) {
	if k.dead.Load() || k.peer.agent.ctx.Err() != nil || k.peer.Err() != nil {
		abandonLane(t)
	} else {
		t.Close()
	}
}

// abandonLane says goodbye, or the lane's end could break the other agent's link before that has read its first lane.
func abandonLane(t transport.Lane) { abandon(&transport.Link{Lanes: []transport.Lane{t}}, false) }

package engine

import (
	"cmp"
	"slices"

	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file chooses a transfer's lanes on a link over several NICs. All of it runs under the peer's lock.

// maxRoutes bounds those that a link remembers.
const maxRoutes = 256

// routing is part of a link.
type routing struct {
	pairs     transport.Pairer // or nil
	routes    map[ends]route   // until lanes, pairs or registrations change
	extending bool             // regions are being registered with more NICs
}

// The ends of a transfer are all that its route depends on. The zero value is for one that goes as frames.
type ends struct {
	nearHere, registered, refused wire.RailSet // of this agent's NICs
	nearThere, keyed              wire.RailSet // of the peer's
}

// A route is the best lanes that are ready. It has none while a first one is worth waiting for.
type route struct {
	lanes []*lane
	// extend are this agent's NICs that would give a better route, if the local memory were registered with them.
	extend wire.RailSet
}

// route returns a transfer's lanes, or nil if it has no choice of NICs. restripe follows whatever may change the answer.
func (k *link) route(r *Request) []*lane {
	if k.first.rma.queue == nil || (k.pairs == nil && len(k.lanes()) == 1) {
		return nil
	}
	var e ends
	if r.plan.NoRMA == nil && r.plan.NearHere != 0 {
		e = ends{nearHere: r.plan.NearHere, nearThere: r.plan.NearThere, keyed: r.plan.Keyed}
		e.registered, e.refused = r.plan.Registered()
	}
	// A small transfer gains more from the lane that its notification takes than from a nearer NIC, unless it is a GPU's.
	if !r.bulk && (e == ends{} || (!r.plan.HasStores() && k.first.joins(e.registered, e.keyed))) {
		return k.lanes()[:1]
	}
	found, known := k.routes[e]
	if !known {
		if k.routes == nil || len(k.routes) == maxRoutes {
			k.routes = make(map[ends]route)
		}
		found = k.findRoute(e)
		k.routes[e] = found
	}
	if found.extend != 0 && !k.extend(r, found.extend) {
		return k.lanes()[:1] // where it fails
	}
	if !r.bulk {
		return found.lanes[:min(1, len(found.lanes))]
	}
	return found.lanes
}

// mayTakeFirstLane reports whether a small transfer does.
func (k *link) mayTakeFirstLane(r *Request) bool {
	lanes := k.route(r)
	return lanes == nil || slices.Contains(lanes, k.first)
}

func (l *lane) pair() transport.Pair {
	rail := l.rma.queue.Rail()
	return transport.Pair{Here: rail.Here, There: rail.There}
}

func (l *lane) joins(here, there wire.RailSet) bool {
	return here.Has(l.pair().Here) && there.Has(l.pair().There)
}

// findRoute goes from the nearest NICs to the spares, and then to any local NIC, as it must where rails are separate
// networks. With none, the chunks go as frames, and say why.
func (k *link) findRoute(e ends) route {
	if e == (ends{}) || slices.ContainsFunc(k.lanes(), func(l *lane) bool { return l.rma.queue == nil }) {
		return k.routeForFrames()
	}
	found := route{lanes: []*lane{}}
	coming, hopeful := false, true
	for _, c := range []choice{
		{here: e.nearHere, there: e.nearThere},
		{here: e.registered, there: e.nearThere},
		{here: e.nearHere, there: e.keyed},
		{here: e.registered, there: e.keyed},
		{here: ^wire.RailSet(0), there: e.nearThere, railsOnly: true},
		{here: ^wire.RailSet(0), there: e.keyed, railsOnly: true},
	} {
		c.here, c.there = c.here&^e.refused, c.there&e.keyed
		pending := false
		// Until a pair has failed, the best that are on their way are the only ones worth asking for.
		if k.pairs != nil && (!coming || !hopeful) {
			var failed bool
			pending, failed = c.connect(k.pairs)
			hopeful = hopeful && !failed
		}
		var unregistered wire.RailSet
		for _, l := range k.lanes() {
			if l.joins(c.here&e.registered, c.there) {
				found.lanes = append(found.lanes, l)
			} else if l.joins(c.here, c.there) {
				unregistered |= 1 << l.pair().Here
			}
		}
		if !coming {
			found.extend = unregistered
		}
		if len(found.lanes) > 0 {
			return found
		}
		coming = coming || pending || unregistered != 0
	}
	if !coming {
		found.lanes = k.lanes()
	}
	return found
}

// routeForFrames asks for only a few lanes, since cores limit frames before NICs do.
func (k *link) routeForFrames() route {
	if k.pairs != nil {
		missing := firstBulkLanes() - len(k.lanes())
		for _, p := range k.pairs.Rails() {
			if state := k.pairs.State(p.Here, p.There); missing > 0 && (state == transport.PairUntried || state == transport.PairPending) {
				k.pairs.Want(p.Here, p.There)
				missing--
			}
		}
	}
	return route{lanes: k.lanes()}
}

// extend has a transfer's local regions registered with more NICs, unless they or the agent are closing. It does not wait.
func (k *link) extend(r *Request, rails wire.RailSet) bool {
	local, _ := r.plan.Sides()
	if slices.ContainsFunc(local.Regions(), func(r *region.Region) bool { return r.Guard.Closing() }) {
		return false
	}
	if k.extending || k.dead.Load() {
		return true
	}
	// Registering can take longer than a link may take to close, so this is not one of the link's workers.
	k.extending = k.peer.agent.tasks.Go(func() {
		k.peer.agent.regTable.Extend(local.Regions(), rails)
		k.peer.mu.Lock()
		defer k.peer.mu.Unlock()
		k.extending = false
		if !k.dead.Load() {
			k.restripe()
		}
	})
	return k.extending
}

// A choice is some NICs of each agent.
type choice struct {
	here, there wire.RailSet
	railsOnly   bool // no other pair of them is worth a probe
}

// connect asks for enough pairs to keep the NICs busy, which is far fewer than all. It reports whether any is up or on its
// way, and whether any is down.
func (c choice) connect(pairs transport.Pairer) (pending, failed bool) {
	var usesHere, usesThere [wire.MaxRails]int
	var failedHere, failedThere wire.RailSet
	use := func(p transport.Pair) {
		usesHere[p.Here]++
		usesThere[p.There]++
		pairs.Want(p.Here, p.There)
		state := pairs.State(p.Here, p.There)
		pending = pending || state == transport.PairPending || state == transport.PairUp // its lane may be waiting for the lock
	}
	var untried []transport.Pair
	rails := pairs.Rails()
	for here := range c.here.All() {
		for there := range c.there.All() {
			p := transport.Pair{Here: here, There: there}
			isRail := slices.Contains(rails, p)
			if c.railsOnly && !isRail {
				continue
			}
			switch state := pairs.State(here, there); {
			case state == transport.PairDown:
				failedHere, failedThere = failedHere|1<<here, failedThere|1<<there
			case state != transport.PairUntried || isRail:
				use(p)
			default:
				untried = append(untried, p)
			}
		}
	}
	// This order gives each of a host's GPUs different NICs of the peer's node.
	span := max(c.here.Len(), c.there.Len())
	shift := func(p transport.Pair) int { return (p.There - p.Here + span*wire.MaxRails) % span }
	slices.SortStableFunc(untried, func(p, q transport.Pair) int { return cmp.Compare(shift(p), shift(q)) })
	for _, p := range untried {
		if usesHere[p.Here]+usesThere[p.There] == 0 {
			use(p)
		}
	}
	// A NIC may be twice as fast as the other side's. But one that has failed with its first partner is likely to be broken.
	for _, p := range untried {
		if usesHere[p.Here]+usesThere[p.There] == 1 && !failedHere.Has(p.Here) && !failedThere.Has(p.There) {
			use(p)
		}
	}
	return pending, failedHere != 0
}

package rails

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file makes a link, with its first lane. The dialer probes the pairs of NICs together, and takes the first that works.

const (
	// minProbeTime is for a set-up of which a third would be less.
	minProbeTime = time.Second
	// The dialer starts with one pair, and doubles their number at each of probeWaves parts of its time.
	probeWaves = 12
	// extraCandidates is how many pairs it tries that are not rails, for hosts that are cabled in different orders.
	extraCandidates = 8
	maxName         = 64
)

// An inventory is the first message of each agent.
type inventory struct {
	ID        string       `json:"id"` // of the agent's transport, by which a peer remembers what has failed
	NICs      []nicInfo    `json:"nics"`
	FirstRail int          `json:"first_rail,omitempty"`
	Down      wire.RailSet `json:"down,omitempty"`
	Queues    int          `json:"queues"`
	BulkLanes bool         `json:"striped,omitempty"`
	NoRMA     bool         `json:"no_rma,omitempty"`
}

type nicInfo struct {
	Name    string       `json:"name"`
	Address netip.Prefix `json:"address,omitzero"`
	Lanes   int32        `json:"lanes,omitempty"` // that it has, to all peers
}

func (t *opened) link(ctx context.Context, conn net.Conn, setup transport.Setup, dialing bool) (*transport.Link, error) {
	k, err := t.newLink(conn, dialing)
	if err != nil {
		return nil, err
	}
	defer k.unref()
	stop := context.AfterFunc(ctx, func() { k.disconnect(ctx.Err()) })
	first, err := k.setUp(ctx, setup)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		k.disconnect(errHungUp)
		k.end()
		if first != nil {
			first.discard()
		}
		return nil, err
	}

	link := &transport.Link{Lanes: []transport.Lane{first}, Attributes: transport.Attributes{
		Path: t.name, SmallChunk: maxChunk / 2, Chunk: maxChunk, MaxInFlight: 4 << 20, Resumable: true, RMA: true,
	}}
	if first.rma != nil {
		link.RMAQueues = []transport.RMAQueue{first.rma}
	}
	if k.bulk && len(k.here)*len(k.there)*k.lanesPerPair > 1 {
		link.Pairs = k
	} else {
		k.stop()
	}
	return link, nil
}

func (k *link) setUp(ctx context.Context, setup transport.Setup) (*lane, error) {
	if err := k.exchangeInventories(k.dialing || setup.WantsBulkLanes()); err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	k.startControl()
	if !k.dialing {
		return k.awaitFirst(ctx)
	}
	first, err := k.chooseFirst(probeTime(ctx), setup.HasFallback())
	if err != nil {
		return nil, err
	}
	return first, k.send(message{First: new(first.pair.firstLane())})
}

func (k *link) exchangeInventories(bulkLanes bool) (err error) {
	mine := inventory{ID: k.id, FirstRail: k.firstRail, Queues: k.queues, BulkLanes: bulkLanes, NoRMA: k.devices[0].Info().QueueBound}
	for i, device := range k.devices {
		info := device.Info()
		mine.NICs = append(mine.NICs, nicInfo{info.Name[:min(len(info.Name), maxName)], info.Address, k.load[i].Load()})
		k.here = append(k.here, info.Address)
	}
	k.mu.Lock()
	mine.Down = k.downHere
	k.mu.Unlock()
	theirs, err := exchange(k.conn, mine)
	if err != nil {
		return err
	}
	if err := theirs.check(); err != nil {
		return err
	}
	for _, n := range theirs.NICs {
		k.there = append(k.there, n.Address)
	}
	k.theirs, k.bulk, k.hasRMA, k.lanesPerPair = theirs, bulkLanes && theirs.BulkLanes, !mine.NoRMA && !theirs.NoRMA, 1
	if k.bulk {
		k.lanesPerPair = max(mine.Queues, theirs.Queues)
	}
	k.matchRails()

	// Each end may be the only one that has seen a pair fail.
	failures := k.recall(theirs.ID)
	var failed [][2]int
	for p, f := range failures {
		if f.cause != nil && len(failed) < maxLanes {
			failed = append(failed, [2]int{p.here, p.there})
		}
	}
	failed, err = exchange(k.conn, failed)
	for _, theirPair := range failed {
		if p := (pair{theirPair[1], theirPair[0]}); k.has(p) && failures[p].cause == nil {
			failures[p] = failures[p].again(k.about(p, errPeerBlames))
		}
	}
	maps.DeleteFunc(failures, func(p pair, _ failure) bool { return !k.has(p) })
	k.mu.Lock()
	defer k.mu.Unlock()
	k.failures, k.downThere = failures, theirs.Down
	return err
}

var errPeerBlames = errors.New("the peer has seen it fail")

func exchange[M any](conn net.Conn, mine M) (theirs M, err error) {
	if err := wire.Send(conn, mine); err != nil {
		return theirs, err
	}
	return wire.Receive[M](conn)
}

func (v *inventory) check() error {
	switch {
	case len(v.NICs) < 1 || len(v.NICs) > MaxDevices || v.FirstRail < 0 || v.FirstRail > MaxDevices-len(v.NICs):
		return wire.Violation("an agent with %d NICs from number %d on", len(v.NICs), v.FirstRail)
	case v.Queues < 1 || v.Queues > MaxQueues:
		return wire.Violation("%d queues for each pair of NICs", v.Queues)
	case len(v.ID) > maxName || slices.ContainsFunc(v.NICs, func(n nicInfo) bool { return len(n.Name) > maxName }):
		return wire.Violation("a name of over %d bytes", maxName)
	}
	return nil
}

// matchRails has both ends match from the dialer's side, so that they agree.
func (k *link) matchRails() {
	if k.dialing {
		k.rails = match(k.here, k.there)
	} else {
		for _, p := range match(k.there, k.here) {
			k.rails = append(k.rails, p.flipped())
		}
	}
	for _, p := range k.rails {
		k.agentRails = append(k.agentRails, transport.Pair{Here: k.firstRail + p.here, There: k.theirs.FirstRail + p.there})
	}
}

// candidates returns the pairs that may have the first lane, best first. The caller holds mu.
func (k *link) candidates() []pair {
	pairs := slices.Clone(k.rails)
	if k.bulk { // a NIC has few queues, so peers are spread over the rails
		load := func(p pair) int { return int(k.load[p.here].Load()) + int(k.theirs.NICs[p.there].Lanes) }
		slices.SortStableFunc(pairs, func(p, q pair) int { return cmp.Compare(load(p), load(q)) })
	}
	pairs = slices.DeleteFunc(pairs, func(p pair) bool { return !k.usable(p) })
	most := len(pairs) + extraCandidates
	for _, crossed := range []bool{false, true} {
		for shift := 1; shift < len(k.there) && len(pairs) < most; shift++ {
			for _, rail := range k.rails {
				p := pair{rail.here, (rail.there + shift) % len(k.there)}
				if len(pairs) < most && k.usable(p) && isCrossed(p, k.here, k.there) == crossed && !slices.Contains(pairs, p) {
					pairs = append(pairs, p)
				}
			}
		}
	}
	hasFailed := func(p pair) bool { return k.failures[p].cause != nil }
	failed := slices.DeleteFunc(slices.Clone(pairs), func(p pair) bool { return !hasFailed(p) })
	return append(slices.DeleteFunc(pairs, hasFailed), failed...)
}

// probeTime leaves most of a set-up's time to another transport.
func probeTime(ctx context.Context) time.Duration {
	deadline, ok := ctx.Deadline()
	if !ok {
		return probeTimeout
	}
	left := time.Until(deadline)
	return min(max(left/3, min(minProbeTime, left/2), time.Millisecond), probeTimeout)
}

// chooseFirst goes on past the allowed time if there is no other transport to try.
func (k *link) chooseFirst(allowed time.Duration, hasFallback bool) (*lane, error) {
	timeout, waves := time.NewTimer(allowed), time.NewTicker(allowed/probeWaves)
	defer timeout.Stop()
	defer waves.Stop()
	k.mu.Lock()
	defer k.mu.Unlock()
	candidates := k.candidates()
	isRunning := func(p pair) bool { return k.slot(p.firstLane()).running }
	for started, wanted, expired := 0, 1, false; ; {
		if l := k.claim(func(l *lane) bool { return l.slot == k.slots[l.pair.firstLane()] }); l != nil {
			return l, nil
		}
		if !slices.ContainsFunc(candidates[:started], isRunning) {
			wanted = max(wanted, 2*started)
		}
		for ; started < min(wanted, len(candidates)) && !expired; started++ {
			k.begin(candidates[started].firstLane())
		}
		if k.ctx.Err() != nil {
			return nil, context.Cause(k.ctx)
		} else if expired || !slices.ContainsFunc(candidates[:started], isRunning) {
			return nil, k.noRail(candidates[:started], allowed)
		}
		k.mu.Unlock()
		select {
		case <-k.settled:
		case <-k.ctx.Done():
		case <-waves.C:
			wanted = 2 * started
		case <-timeout.C:
			expired = hasFallback
		}
		k.mu.Lock()
	}
}

// noRail says why no pair has worked. The caller holds mu.
func (k *link) noRail(tried []pair, allowed time.Duration) error {
	for _, p := range tried {
		if k.slot(p.firstLane()).running {
			k.failures[p] = k.failures[p].again(k.about(p, noProbe(allowed.Round(10*time.Millisecond))))
		}
	}
	return fmt.Errorf("%w: %w", transport.ErrUnreachable, cmp.Or(k.explain(k.rails), k.explain(tried), errHungUp))
}

// claim takes a lane that works, as the link's first. The caller holds mu.
func (k *link) claim(suits func(*lane) bool) *lane {
	i := slices.IndexFunc(k.unclaimed, suits)
	if i < 0 {
		return nil
	}
	l := k.unclaimed[i]
	l.slot.claimed, k.unclaimed = true, slices.Delete(k.unclaimed, i, i+1)
	k.first = l
	if cause := context.Cause(k.ctx); cause != nil {
		l.interrupt(cause)
	}
	return l
}

// awaitFirst is the acceptor's part. The dialer's choice may come just before this end has finished with that lane.
func (k *link) awaitFirst(ctx context.Context) (*lane, error) {
	for id := (laneID{Queue: -1}); ; {
		select {
		case id = <-k.chosen:
		case <-k.settled:
		case <-k.ctx.Done():
			// A dialer that has found no rail says so on its first connection, which ends ctx.
			if cause := context.Cause(k.ctx); isViolation(cause) || clock.Sleep(ctx, minProbeTime) {
				return nil, cause
			}
			return nil, ctx.Err()
		}
		k.mu.Lock()
		l := k.claim(func(l *lane) bool { return l.slot == k.slots[id] })
		k.mu.Unlock()
		if l != nil {
			return l, nil
		}
	}
}

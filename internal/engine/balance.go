package engine

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
)

// This file shares large transfers among the rails of a TCP link. Each lane claims chunks as fast as its rail carries them,
// which fills all of them. But a transfer ends with its last chunk, so a rail takes none that the others would deliver sooner.

const (
	// rateMemory is about how many chunks a rail's rate is measured over.
	rateMemory = 16
	// A rail that has been idle for remeasureAfter times as long as a chunk takes on it may have one, in case it is faster now.
	remeasureAfter = 100
)

// A balance is part of a link. Its lock is the innermost, and only a link with several rails takes it.
type balance struct {
	mu       sync.Mutex
	rails    map[[2]netip.Addr]*railRate
	striped  []*lane // the first lane of each rail that large transfers use
	declined []*lane // they wait for any chunk to end
}

// A railRate is guarded by its balance's lock.
type railRate struct {
	inFlight    int64
	staged      int64         // the part of that which involves a store, and so may never end
	latest      time.Duration // delivery
	bytes, busy float64       // sums that decay. Both are zero until it has been measured
}

// railOf returns the rail between two addresses.
func (b *balance) railOf(here, there netip.Addr) *railRate {
	b.mu.Lock()
	defer b.mu.Unlock()
	ends := [2]netip.Addr{here, there}
	if b.rails == nil {
		b.rails = make(map[[2]netip.Addr]*railRate)
	}
	if b.rails[ends] == nil {
		b.rails[ends] = new(railRate)
	}
	return b.rails[ends]
}

// spreadStripes chooses a lane of each rail, and then a second of each, and so on. The caller holds the peer's lock.
func (k *link) spreadStripes() {
	if !k.Multirail || len(k.lanes()) == 1 {
		return
	}
	lanes := slices.Clone(k.lanes()[1:])
	turn, taken := make(map[*lane]int), make(map[*railRate]int)
	for _, l := range lanes {
		turn[l] = taken[l.rail]
		taken[l.rail]++
	}
	slices.SortStableFunc(lanes, func(a, b *lane) int { return turn[a] - turn[b] })
	k.spread.Store(new(lanes[:min(len(lanes), max(len(taken), int(k.bulkLanes.Load())))]))
	k.balance.mu.Lock()
	defer k.balance.mu.Unlock()
	k.balance.striped = lanes[:len(taken)]
}

// timeFor returns how long the rail needs for so many bytes.
func (r *railRate) timeFor(size int64) time.Duration {
	return time.Duration(float64(size) * r.busy / r.bytes)
}

// admits reports whether a lane should claim a chunk of a transfer that has so many bytes left to issue, and is idle if it has
// none in flight. If not, the lane is woken when that may have changed, and outpaced says that it should pass over later
// transfers too.
func (b *balance) admits(l *lane, left int64, idle bool, now time.Duration) (admitted, outpaced bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	own, chunk := l.rail, min(left, int64(l.link.Chunk))
	if own.bytes > 0 && own.inFlight == 0 && now-own.latest > remeasureAfter*own.timeFor(int64(l.link.Chunk)) && b.isSlowest(own) {
		own.bytes, own.busy = 0, 0
	}
	switch {
	case own.bytes > 0:
		sooner := b.sooner(own, chunk, left)
		admitted, outpaced = sooner == nil, sooner != nil
		if outpaced && sooner.rail.inFlight == 0 {
			sooner.wake()
		}
	case own.inFlight == 0: // a rail that has yet to be measured has one chunk at a time
		admitted = true
	case slices.ContainsFunc(b.striped, func(l *lane) bool { return l.rail.bytes > 0 }):
		outpaced = true
	default: // a stalled store may have that one chunk on every rail
		admitted = idle && own.inFlight == own.staged
	}
	if !admitted && !slices.Contains(b.declined, l) {
		b.declined = append(b.declined, l)
	}
	return admitted, outpaced
}

// isSlowest reports whether the rail is under half as fast as some other.
func (b *balance) isSlowest(r *railRate) bool {
	return slices.ContainsFunc(b.striped, func(l *lane) bool { return l.rail.bytes*r.busy > 2*r.bytes*l.rail.busy })
}

// sooner returns a lane of the rail that would deliver the chunk first. It returns nil if that is own, or if own would
// deliver it before all the rails together could end the transfer.
func (b *balance) sooner(own *railRate, chunk, left int64) (best *lane) {
	due := own.timeFor(own.inFlight + chunk)
	soonest, rate := due, 0.0
	for _, l := range b.striped {
		r := l.rail
		if r.bytes == 0 {
			continue
		}
		left, rate = left+r.inFlight, rate+r.bytes/r.busy
		if theirs := r.timeFor(r.inFlight + chunk); theirs < soonest {
			best, soonest = l, theirs
		}
	}
	if float64(due)*rate <= float64(left) {
		return nil
	}
	return best
}

func (b *balance) depart(r *railRate, d departure) {
	b.mu.Lock()
	defer b.mu.Unlock()
	r.inFlight += d.cost
	if d.staged {
		r.staged += d.cost
		b.wakeDeclined() // their rails may now be the soonest, and cannot count on this chunk to end
	}
}

// end follows a chunk that has departed, whether or not it has been delivered.
func (b *balance) end(r *railRate, d departure, delivered bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	r.inFlight -= d.cost
	if d.staged {
		r.staged -= d.cost
	}
	if now := clock.Now(); delivered {
		r.bytes += float64(d.cost) - r.bytes/rateMemory
		r.busy += float64(max(now-max(r.latest, d.at), 1)) - r.busy/rateMemory
		r.latest = now
	}
	b.wakeDeclined()
}

func (b *balance) wakeDeclined() {
	for _, l := range b.declined {
		l.wake()
	}
	b.declined = b.declined[:0]
}

package engine

import "math/bits"

// A dataQueue holds the runs that have chunks to send, oldest first. It keeps them apart by class, so that a lane can
// pass over all that wait for the same thing at once.
type dataQueue struct {
	byClass [classes]requestQueue
	used    uint16 // has a bit for each class that may have runs
	pushes  uint64
}

// What a lane looks at to hold a run back, beside that run's own chunks in flight.
const (
	classWrites = 1 << iota
	classStores
	classObjects
	classRMA
	classes
)

func (r *Request) class() (class int) {
	if r.writes() {
		class |= classWrites
	}
	if r.plan.HasStores() {
		class |= classStores
	}
	if r.plan.ObjectsThere {
		class |= classObjects
	}
	if r.plan.NoRMA == nil {
		class |= classRMA
	}
	return class
}

func (q *dataQueue) push(r *Request) {
	class := r.class()
	q.pushes++
	r.queuedAt = q.pushes
	q.used |= 1 << class
	q.byClass[class].Push(&r.dataEntry, r)
}

func (q *dataQueue) isEmpty() bool {
	for ; q.used != 0; q.used &= q.used - 1 {
		if q.byClass[bits.TrailingZeros16(q.used)].First() != nil {
			return false
		}
	}
	return true
}

// oldestFor returns the oldest run of which the lane can send a chunk, or nil.
func (q *dataQueue) oldestFor(l *lane) (oldest *Request) {
	for used := q.used; used != 0; used &= used - 1 {
		r := l.firstReady(&q.byClass[bits.TrailingZeros16(used)])
		if r != nil && (oldest == nil || r.queuedAt < oldest.queuedAt) {
			oldest = r
		}
	}
	return oldest
}

// firstReady looks through one class. It passes only runs that have or had chunks in flight, which the tags bound.
func (l *lane) firstReady(class *requestQueue) *Request {
	for e := class.First(); e != nil; {
		r := e.Value
		e = e.Next()
		if r.failIfCancelled() {
			continue
		}
		// The fence: no write goes out while one of a failed run could still land over it.
		fenced := r.writes() && l.peer.abandonedWrites > 0
		staged := r.plan.HasStores() && !l.rma.takes(r)
		if fenced || (staged && !l.hasStagingFor(r)) || (l.rma.full && l.rma.takes(r)) {
			return nil
		}
		if r.unacknowledged() || ((staged || r.staging > 0) && !l.mayStage(r)) {
			continue
		}
		return r
	}
	return nil
}

package rails

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file resets an RMA queue, by control records in the lane's rings.
//
// Either end starts a generation by closing its queue and offering a new one. The other does the same, unless it just
// has. So any offer proves that the queue which the peer had connected is closed, and that nothing posted to it can
// still arrive: it has drained. Once the generations agree, each end connects and says that it is ready.

var errPeerReset = errors.New("the peer has reset its RMA queue")

type generation struct {
	number           uint64
	connected, ready bool
	offerPending     bool
	readyPending     bool
	undrained        uint64 // the slots that were dropped with older queues
	err              error  // why there is no queue
}

func (q *rmaQueue) Reset(cause error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.reset(q.number+1, cause)
	signal(q.wake)
}

func (q *rmaQueue) reset(number uint64, cause error) {
	if q.queue == nil {
		return
	}
	err := q.closeQueue()
	q.dropAll()
	if q.completions.ResetCause == nil {
		q.completions.ResetCause = cause
	}
	q.generation = generation{number: number, offerPending: true, undrained: q.undrained}
	if err == nil {
		q.queue, err = q.device.NewQueue(q.wake)
	}
	if err != nil {
		q.queue, q.err = nil, fmt.Errorf("%s: a queue failed (%w), and could not be made again: %w", q.rail.Name, cause, err)
	}
	q.controlPending.Store(true)
}

func (q *rmaQueue) closeQueue() error {
	queue := q.queue
	q.queue, q.connected, q.ready = nil, false, false
	if queue == nil {
		return nil
	}
	err := queue.Close()
	q.ring.release(queue)
	q.keys.releaseAll(queue)
	return err
}

func (q *rmaQueue) connect(address []byte) error {
	if err := q.queue.Connect(address); err != nil {
		return err
	}
	return q.ring.importOn(q.queue, q.packedRing)
}

func (q *rmaQueue) dropAll() {
	q.completions.Dropped |= q.posted
	q.undrained |= q.posted
	q.posted, q.backlog = 0, backlog{}
	clear(q.outstanding[:])
}

// sendControl writes the pending control records, if there is room.
func (q *rmaQueue) sendControl(ring *producer) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.queue == nil {
		return q.err
	}
	head := le.AppendUint64(nil, q.number)
	if q.offerPending && ring.fits(controlUnits, 0) {
		ring.write(kindOffer, append(head, q.queue.Address()...))
		q.offerPending = false
	}
	if q.readyPending && ring.fits(controlUnits, 0) {
		ring.write(kindReady, head)
		q.readyPending = false
	}
	q.controlPending.Store(q.offerPending || q.readyPending)
	return nil
}

func (q *rmaQueue) receiveControl(k kind, head []byte) error {
	if q == nil || len(head) < 8 {
		return wire.Violation("a record of kind %d and %d bytes for an RMA queue", k, len(head))
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	number := le.Uint64(head)
	if k == kindOffer && number > q.number {
		q.reset(number, errPeerReset)
	}
	if k == kindOffer {
		q.completions.Drained, q.undrained = q.completions.Drained|q.undrained, 0
		// An offer that has crossed this side's own may stand for a revocation, which the engine must not miss.
		q.completions.ResetCause = cmp.Or(q.completions.ResetCause, errPeerReset)
	}
	switch {
	case number < q.number || q.queue == nil:
		return nil
	case number > q.number || q.connected != (k == kindReady):
		return wire.Violation("a record of kind %d for generation %d is out of order", k, number)
	case k == kindReady:
		q.ready = true
		return nil
	}
	q.connected, q.readyPending = true, true
	q.controlPending.Store(true)
	return q.connect(head[8:])
}

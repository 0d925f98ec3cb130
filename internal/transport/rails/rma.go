package rails

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// An rmaQueue posts chunks on a NIC queue of its own.
type rmaQueue struct {
	lane   *lane
	device nic.Device
	rail   nic.Rail
	wake   chan<- struct{}
	// The key of the peer's ring is imported anew for each queue.
	packedRing []byte
	ring       ringKey
	flushInto  nic.Segment // a flush is a read between the rings' scratch memory

	batch          nic.Batch     // the poller's, from Begin to Post
	latestKeys     *importedKeys // keys.latest as of Begin. It saves most chunks a lock and a map lookup
	controlPending atomic.Bool   // a control record for the peer, or an error for the lane

	// mu is for Reset and ReleaseKeys. Every other caller is the lane's poller.
	mu          sync.Mutex
	queue       nic.Queue // nil once it is closed, or could not be made again
	keys        keyCache
	events      [32]nic.Event
	completions transport.Completions
	backlog     backlog
	posted      uint64                     // the slots that the NIC has
	outstanding [wire.ReservedSlots]uint32 // for each of those, the posts that have not completed
	giveUpAt    time.Duration              // or zero if the latest offer could be connected
	generation
}

// A backlog is what the queue has had no room for yet, of the latest batch.
type backlog struct {
	slot     uint8
	write    bool
	flushes  []nic.Target // to read, once the operations are posted
	ops      []nic.Op
	segments []nic.Segment
}

func (b *backlog) empty() bool { return len(b.ops) == 0 && len(b.flushes) == 0 }

func (q *rmaQueue) Rail() *nic.Rail { return &q.rail }

func (q *rmaQueue) Begin() *nic.Batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.usable() {
		return nil
	}
	q.batch = nic.Batch{Ops: q.batch.Ops[:0], Segments: q.batch.Segments[:0], ReadBack: q.batch.ReadBack[:0]}
	q.latestKeys = q.keys.latest
	return &q.batch
}

// usable is false until the engine has polled a reset, since that is when it stops trusting its keys.
func (q *rmaQueue) usable() bool { return q.ready && q.completions.ResetCause == nil }

func (q *rmaQueue) ImportKeys(share *wire.Keys) ([]nic.Target, error) {
	if k := q.latestKeys; k != nil && k.share == share {
		return k.targets, nil // if the queue has been reset since Begin, Post drops the batch
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.usable() {
		return nil, errResetMeanwhile
	}
	return q.keys.get(q.queue, share, q.rail.There)
}

func (q *rmaQueue) ReleaseKeys(share *wire.Keys) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.keys.evict(share) {
		signal(q.wake) // for a Poll
	}
}

func (q *rmaQueue) Post(slot uint8) (full bool) {
	race.Sent()
	q.lane.silence.arm()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.posted |= 1 << slot
	if !q.usable() { // since Begin
		q.dropAll()
		return false
	}
	b := &q.batch
	if q.rail.Delivers {
		b.ReadBack = b.ReadBack[:0]
	} else if b.Write {
		b.ReadBack = append(b.ReadBack, q.ring.at(ringUnits))
	}
	q.backlog = backlog{slot, b.Write, b.ReadBack, b.Ops, b.Segments}
	q.postBacklog()
	if !q.hasCompleted || q.rail.Irrevocable != 0 {
		q.lane.rousePeer(false)
	}
	return !q.backlog.empty()
}

func (q *rmaQueue) postBacklog() {
	r := &q.backlog
	for !r.empty() {
		if len(r.ops) == 0 { // a read cannot pass the writes before it, on the wire or on the peer's bus
			flushes, into := r.flushes, q.flushInto
			*r, into.Size = backlog{slot: r.slot, ops: q.batch.Ops[:0], segments: q.batch.Segments[:0]}, 1
			for _, from := range flushes {
				r.ops, r.segments = append(r.ops, nic.Op{Target: from, Segments: 1}), append(r.segments, into)
			}
		}
		started, err := q.queue.Post(uint32(r.slot), r.write, r.ops, r.segments)
		if err != nil {
			q.reset(q.number+1, err)
			return
		}
		if started > 0 {
			q.outstanding[r.slot]++
		}
		if started < len(r.ops) {
			for _, op := range r.ops[:started] {
				r.segments = r.segments[op.Segments:]
			}
			r.ops = r.ops[started:]
			return
		}
		r.ops = nil
	}
}

func (q *rmaQueue) Poll() transport.Completions {
	done := q.pollQueue()
	if done.Completed|done.Dropped|done.Drained != 0 && q.lane.completeZeroCopy(&done) {
		q.lane.Flush()
	}
	return done
}

func (q *rmaQueue) pollQueue() transport.Completions {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.needsPolling() {
		n, err := q.queue.Poll(q.events[:])
		for _, e := range q.events[:n] {
			if e.Kind == nic.Done { // a peer has no reason to signal here
				q.completePost(uint8(e.Number))
			}
		}
		if err != nil {
			q.reset(q.number+1, err)
		}
		q.postBacklog()
	}
	if len(q.keys.evicted) > 0 {
		q.keys.releaseUnused(q.queue, q.posted)
	}
	done := q.completions
	q.completions, done.Full = transport.Completions{}, !q.backlog.empty()
	if done.Completed != 0 {
		race.Received()
	}
	return done
}

func (q *rmaQueue) needsPolling() bool { return q.posted != 0 || (q.rail.Manual && q.connected) }

func (q *rmaQueue) completePost(slot uint8) {
	q.lane.silence.rmaProgressed, q.hasCompleted = true, true
	q.outstanding[slot]--
	if q.outstanding[slot] == 0 && (slot != q.backlog.slot || q.backlog.empty()) {
		q.posted &^= 1 << slot
		q.completions.Completed |= 1 << slot
	}
}

func (q *rmaQueue) busy() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.posted != 0
}

// doubtKeys has the engine revalidate its keys before it uses the queue, as it does after a reset.
func (q *rmaQueue) doubtKeys() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.completions.ResetCause = cmp.Or(q.completions.ResetCause, errPeerReset)
}

// sleep is the RMA queue's part of the lane's Sleep.
func (q *rmaQueue) sleep(canSend, dozes bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if done := &q.completions; done.Completed|done.Dropped|done.Drained != 0 || done.ResetCause != nil || (canSend && q.controlPending.Load()) {
		return false
	}
	if q.posted == 0 && len(q.keys.evicted) > 0 {
		return false
	}
	return dozes || !q.needsPolling() || q.queue.Sleep()
}

func (q *rmaQueue) close() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.controlPending.Store(false)
	return q.closeQueue()
}

var errPeerReset = errors.New("the peer has reset its RMA queue")

// A generation is one NIC queue of an rmaQueue. A reset starts the next, by control records in the lane's rings.
//
// Either end starts a generation by closing its queue and offering a new one. The other does the same, unless it just
// has. So any offer proves that the queue which the peer had connected is closed, and that nothing posted to it can
// still arrive: it has drained. Once the generations agree, each end connects and says that it is ready.
type generation struct {
	number           uint64
	connected, ready bool
	hasCompleted     bool // an operation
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
		ring.write(kindReady, append(head, nic.Vouch(q.queue)...))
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
		return nic.Admit(q.queue, head[8:])
	}
	q.connected, q.readyPending = true, true
	q.controlPending.Store(true)
	return q.takeOffer(head[8:])
}

// offerPatience is how long every offer may be of a queue that cannot be reached.
const offerPatience = 5 * time.Second

// takeOffer connects. The peer may have reset that queue since, so if it is gone this end goes on to the next generation.
func (q *rmaQueue) takeOffer(address []byte) error {
	err := q.connect(address)
	if !errors.Is(err, nic.ErrNoQueue) {
		q.giveUpAt = 0
		return err
	}
	q.giveUpAt = cmp.Or(q.giveUpAt, clock.Now()+offerPatience)
	if clock.Now() > q.giveUpAt {
		return err
	}
	q.reset(q.number+1, err)
	return nil
}

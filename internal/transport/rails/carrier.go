package rails

import (
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A carrier posts chunks on a queue of its own. replace.go has how that queue is made again.
type carrier struct {
	lane   *lane
	device nic.Device
	rail   nic.Rail
	wake   chan<- struct{}
	// The key of the peer's ring is imported anew for each queue.
	packedRing []byte
	ring       ringKey
	flushInto  nic.Segment // a flush is a read between the rings' spare units

	batch nic.Batch   // the driver's, from Begin to Carry
	owes  atomic.Bool // the peer a record, or the lane an error

	// mu is for Replace. Every other caller is the lane's driver.
	mu      sync.Mutex
	queue   nic.Queue // nil once it is closed, or could not be made again
	keys    keyCache
	events  [32]nic.Event
	harvest transport.Completions
	rest    remainder
	carried uint64             // the tags that the card has
	posts   [wire.Slots]uint32 // how many are not done, for each of those
	generation
}

// A remainder is what the queue has had no room for yet, of the latest batch.
type remainder struct {
	tag      uint8
	write    bool
	flushes  []nic.Target // to read, once the operations are posted
	ops      []nic.Op
	segments []nic.Segment
}

func (r *remainder) empty() bool { return len(r.ops) == 0 && len(r.flushes) == 0 }

func (c *carrier) Rail() *nic.Rail { return &c.rail }

func (c *carrier) Begin() *nic.Batch {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.usable() {
		return nil
	}
	c.batch = nic.Batch{Ops: c.batch.Ops[:0], Segments: c.batch.Segments[:0], ReadBack: c.batch.ReadBack[:0]}
	return &c.batch
}

// usable waits for the engine to hear of a break, since that is when it stops trusting its keys.
func (c *carrier) usable() bool { return c.ready && c.harvest.ResetCause == nil }

func (c *carrier) ImportKeys(share *wire.Keys) ([]nic.Target, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.usable() {
		return nil, errResetMeanwhile
	}
	return c.keys.get(c.queue, share, c.rail.There)
}

func (c *carrier) ReleaseKeys(share *wire.Keys) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.keys.evict(share) {
		signal(c.wake) // for a Poll
	}
}

func (c *carrier) Post(tag uint8) (full bool) {
	race.Sent()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.carried |= 1 << tag
	if !c.usable() { // since Begin
		c.dropAll()
		return false
	}
	b := &c.batch
	if c.rail.Delivers {
		b.ReadBack = b.ReadBack[:0]
	} else if b.Flush {
		b.ReadBack = append(b.ReadBack, c.ring.at(ringUnits))
	}
	c.rest = remainder{tag, b.Write, b.ReadBack, b.Ops, b.Segments}
	c.post()
	return !c.rest.empty()
}

func (c *carrier) post() {
	r := &c.rest
	for !r.empty() {
		if len(r.ops) == 0 { // a read cannot pass the writes before it, on the wire or on the peer's bus
			flushes, into := r.flushes, c.flushInto
			*r, into.Size = remainder{tag: r.tag, ops: c.batch.Ops[:0], segments: c.batch.Segments[:0]}, 1
			for _, from := range flushes {
				r.ops, r.segments = append(r.ops, nic.Op{Target: from, Segments: 1}), append(r.segments, into)
			}
		}
		started, err := c.queue.Post(uint32(r.tag), r.write, r.ops, r.segments)
		if err != nil {
			c.replace(c.number+1, err)
			return
		}
		if started > 0 {
			c.posts[r.tag]++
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

func (c *carrier) Poll() transport.Completions {
	h := c.reap()
	if h.Completed|h.Dropped|h.Drained != 0 && c.lane.settle(&h) {
		c.lane.Flush()
	}
	return h
}

func (c *carrier) reap() transport.Completions {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.needsPolling() {
		n, err := c.queue.Poll(c.events[:])
		for _, e := range c.events[:n] {
			if e.Kind == nic.Done { // a peer has no reason to signal here
				c.finish(uint8(e.Number))
			}
		}
		if err != nil {
			c.replace(c.number+1, err)
		}
		c.post()
	}
	if len(c.keys.evicted) > 0 {
		c.keys.releaseUnused(c.queue, c.carried)
	}
	h := c.harvest
	c.harvest, h.Full = transport.Completions{}, !c.rest.empty()
	if h.Completed != 0 {
		race.Received()
	}
	return h
}

func (c *carrier) needsPolling() bool { return c.carried != 0 || (c.rail.Manual && c.connected) }

func (c *carrier) finish(tag uint8) {
	c.posts[tag]--
	if c.posts[tag] == 0 && (tag != c.rest.tag || c.rest.empty()) {
		c.carried &^= 1 << tag
		c.harvest.Completed |= 1 << tag
	}
}

// sleep is the carrier's part in the lane's Sleep.
func (c *carrier) sleep(canSpeak bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if h := &c.harvest; h.Completed|h.Dropped|h.Drained != 0 || h.ResetCause != nil || (canSpeak && c.owes.Load()) {
		return false
	}
	if c.carried == 0 && len(c.keys.evicted) > 0 {
		return false
	}
	return !c.needsPolling() || c.queue.Sleep()
}

func (c *carrier) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.owes.Store(false)
	return c.closeQueue()
}

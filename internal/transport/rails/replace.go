package rails

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file replaces a carrier's queue, by records in the lane's rings.
//
// Either end starts a generation, by closing its queue and offering a new one. The other follows suit, unless it
// has just done the same. So any offer proves that the queue which the peer had connected is closed, and that nothing
// which was posted to it can land. Once the generations agree, each end connects and says that it is ready.

var errReplacedThere = errors.New("the peer has replaced its queue")

type generation struct {
	number           uint64
	connected, ready bool
	owesOffer        bool
	owesReady        bool
	unfenced         uint64 // the tags that were dropped with older queues
	err              error  // why there is no queue
}

func (c *carrier) Reset(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.replace(c.number+1, cause)
	signal(c.wake)
}

func (c *carrier) replace(number uint64, cause error) {
	if c.queue == nil {
		return
	}
	err := c.closeQueue()
	c.dropAll()
	if c.harvest.ResetCause == nil {
		c.harvest.ResetCause = cause
	}
	c.generation = generation{number: number, owesOffer: true, unfenced: c.unfenced}
	if err == nil {
		c.queue, err = c.device.NewQueue(c.wake)
	}
	if err != nil {
		c.queue, c.err = nil, fmt.Errorf("%s: a queue failed (%w), and could not be made again: %w", c.rail.Name, cause, err)
	}
	c.owes.Store(true)
}

func (c *carrier) closeQueue() error {
	queue := c.queue
	c.queue, c.connected, c.ready = nil, false, false
	if queue == nil {
		return nil
	}
	err := queue.Close()
	c.ring.release(queue)
	c.keys.releaseAll(queue)
	return err
}

func (c *carrier) connect(address []byte) error {
	if err := c.queue.Connect(address); err != nil {
		return err
	}
	return c.ring.importOn(c.queue, c.packedRing)
}

func (c *carrier) dropAll() {
	c.harvest.Dropped |= c.carried
	c.unfenced |= c.carried
	c.carried, c.rest = 0, remainder{}
	clear(c.posts[:])
}

// speak writes what is owed to the peer, if there is room.
func (c *carrier) speak(ring *producer) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.queue == nil {
		return c.err
	}
	head := le.AppendUint64(nil, c.number)
	if c.owesOffer && ring.fits(carrierUnits, 0) {
		ring.write(kindOffer, append(head, c.queue.Address()...))
		c.owesOffer = false
	}
	if c.owesReady && ring.fits(carrierUnits, 0) {
		ring.write(kindReady, head)
		c.owesReady = false
	}
	c.owes.Store(c.owesOffer || c.owesReady)
	return nil
}

func (c *carrier) hear(k kind, head []byte) error {
	if c == nil || len(head) < 8 {
		return wire.Violation("a record of kind %d and %d bytes for a carrier", k, len(head))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	number := le.Uint64(head)
	if k == kindOffer && number > c.number {
		c.replace(number, errReplacedThere)
	}
	if k == kindOffer {
		c.harvest.Drained, c.unfenced = c.harvest.Drained|c.unfenced, 0
		// One that has crossed this side's own may stand for a revocation, which the engine must not miss.
		c.harvest.ResetCause = cmp.Or(c.harvest.ResetCause, errReplacedThere)
	}
	switch {
	case number < c.number || c.queue == nil:
		return nil
	case number > c.number || c.connected != (k == kindReady):
		return wire.Violation("a record of kind %d for generation %d is out of turn", k, number)
	case k == kindReady:
		c.ready = true
		return nil
	}
	c.connected, c.owesReady = true, true
	c.owes.Store(true)
	return c.connect(head[8:])
}

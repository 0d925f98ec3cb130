package engine

import (
	"math/bits"

	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file lets a tenant's frames leave straight from pinned memory. They are cargo like any other, under the same
// audit, but the transport sees to it that one which the card drops still arrives.

// zeroCopySlots are set aside for that, on a lane that has a tenant and a carrier.
const zeroCopySlots uint64 = (1<<(wire.Slots/2) - 1) << (wire.Slots / 2)

// A ZeroCopySend is a tenant's memory while a card has it. Only the lane's driver calls its methods.
type ZeroCopySend interface {
	// Cancelled reports whether someone is waiting to have the memory back.
	Cancelled() bool
	// Complete says that nothing touches it any more.
	Complete()
}

// Rail returns the cards of a lane that can take loans, or nil.
func (n *Endpoint) Rail() *nic.Rail {
	if n.queue == nil {
		return nil
	}
	return n.queue.Rail()
}

// SendZeroCopy is Send for a body that is pinned, with the registration of each piece. If it returns false, the card cannot
// take that just now, and nothing has been sent.
func (n *Endpoint) SendZeroCopy(head []byte, body [][]byte, size int, locals []uint32, send ZeroCopySend) bool {
	l, free := (*lane)(n), zeroCopySlots&^n.zeroCopy
	if free == 0 || l.full || size < transport.MinZeroCopyBody || l.queue.Begin() == nil {
		return false
	}
	id, f := uint8(bits.TrailingZeros64(free)), &l.frame
	l.ops[id].send = send
	l.zeroCopy, l.posted = l.zeroCopy|1<<id, l.posted|1<<id
	f.Head, f.Body, f.Size = head, body, size
	l.full = l.queue.Send(id, f, locals)
	f.Body = nil
	l.moved += frameCost + size/postedPerCopied
	l.armStuckTimer()
	return true
}

func (l *lane) completeSends(tags uint64) {
	for id := range slotsIn(tags) {
		l.ops[id].send.Complete()
		l.ops[id].send = nil
	}
}

func (l *lane) cancelledSends() (tags uint64) {
	for id := range slotsIn(l.posted & l.zeroCopy) {
		if l.ops[id].send.Cancelled() {
			tags |= 1 << id
		}
	}
	return tags
}

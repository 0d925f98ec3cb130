package engine

import (
	"math/bits"

	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file lets a tenant's frames leave straight from pinned memory. They are cargo like any other, under the same
// audit, but the transport sees to it that one which the card drops still arrives.

// loanTags are set aside for that, on a lane that has a tenant and a carrier.
const loanTags uint64 = (1<<(wire.Tags/2) - 1) << (wire.Tags / 2)

// A Loan is a tenant's memory while a card has it. Only the lane's driver calls its methods.
type Loan interface {
	// Recalled reports whether someone is waiting to have the memory back.
	Recalled() bool
	// Repay says that nothing touches it any more.
	Repay()
}

// Rail returns the cards of a lane that can take loans, or nil.
func (n *Line) Rail() *nic.Rail {
	if n.carrier == nil {
		return nil
	}
	return n.carrier.Rail()
}

// Lend is Send for a body that is pinned, with the registration of each piece. If it returns false, the card cannot
// take that just now, and nothing has been sent.
func (n *Line) Lend(head []byte, body [][]byte, size int, locals []uint32, loan Loan) bool {
	l, free := (*lane)(n), loanTags&^n.lent
	if free == 0 || l.cardFull || size < transport.MinCarriedBody || l.carrier.Begin() == nil {
		return false
	}
	tag, f := uint8(bits.TrailingZeros64(free)), &l.frame
	l.cargo[tag].loan = loan
	l.lent, l.carried = l.lent|1<<tag, l.carried|1<<tag
	f.Head, f.Body, f.Size = head, body, size
	l.cardFull = l.carrier.Send(tag, f, locals)
	f.Body = nil
	l.moved += frameCost + size/carriedPerCopied
	l.armAudit()
	return true
}

func (l *lane) repay(tags uint64) {
	for tag := range tagsIn(tags) {
		l.cargo[tag].loan.Repay()
		l.cargo[tag].loan = nil
	}
}

func (l *lane) recalledLoans() (tags uint64) {
	for tag := range tagsIn(l.carried & l.lent) {
		if l.cargo[tag].loan.Recalled() {
			tags |= 1 << tag
		}
	}
	return tags
}

package tagged

import (
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/mem/reg"
)

// A loan is a chunk that a card is reading from a send's buffer. It keeps a hold on the send, and the guards of the
// memory and its registrations. The engine takes it back from a card that is stuck.
type loan struct {
	route  *route
	op     *Op
	guards guard.Set
}

// A creditor is the part of a route that makes loans.
type creditor struct {
	hasCards bool
	rail     int // the cache's number for the card

	// These are the driver's.
	spareLoans []*loan
	locals     []uint32
}

// meetCards is part of moving in.
func (r *route) meetCards() {
	o := r.office
	r.hasCards = r.line.Rail() != nil
	if !r.hasCards {
		return
	}
	if o.cache == nil {
		o.cache = reg.NewCache(o.Bounds, o.Logger)
	}
	r.rail = o.cache.AddRail(r.line.Device())
}

// lend sends a chunk that r.source has acquired, if it is pinned and the card can take it.
func (r *route) lend(op *Op, head []byte, body [][]byte, size int) (lent bool) {
	if !r.hasCards || op.lease == nil {
		return false
	}
	if len(r.spareLoans) == 0 {
		r.spareLoans = append(r.spareLoans, &loan{route: r})
	}
	n := r.spareLoans[len(r.spareLoans)-1]
	n.guards, r.locals = r.source.appendGuards(n.guards), r.locals[:0]
	if op.lease.Name(body, r.rail, &r.locals, &n.guards) && n.guards.Acquire() {
		if r.line.SendZeroCopy(head, body, size, r.locals, n) {
			n.op, r.spareLoans = op, r.spareLoans[:len(r.spareLoans)-1]
			return true
		}
		n.guards.Release()
	}
	n.empty()
	return false
}

func (n *loan) empty() {
	clear(n.guards)
	n.op, n.guards = nil, n.guards[:0]
}

func (n *loan) Cancelled() bool {
	n.route.lock()
	defer n.route.unlock()
	return n.op.endIfCancelled() || slices.ContainsFunc(n.guards, (*guard.Guard).Closing)
}

func (n *loan) Complete() {
	r, op := n.route, n.op
	n.guards.Release()
	n.empty()
	r.spareLoans = append(r.spareLoans, n)
	r.lock()
	defer r.unlock()
	op.loans--
	op.letGo(nil)
}

// unpin ends the lease of a run that is over. It reports whether that has been left to a worker, under a hold.
func (op *Op) unpin() (deferred bool) {
	lease := op.lease
	op.lease = nil
	if op.sharesLease {
		return false
	}
	if !lease.Blocks() {
		lease.Release()
		return false
	}
	op.onWorker(func() error {
		lease.Release()
		return nil
	}, nil)
	return true
}

package tagged

import (
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/mem/reg"
)

// A zeroCopySend is a chunk that a NIC is reading from a send's buffer. It
// holds a reference to the send, and the guards of the memory and its
// registrations. The engine cancels it if the NIC is stuck.
type zeroCopySend struct {
	remote *remoteRank
	op     *Op
	guards guard.Set
}

// A zeroCopyState is the part of a remoteRank that makes zero-copy sends.
type zeroCopyState struct {
	hasNIC bool
	rail   int // the NIC's index in the registration cache

	// Only the poller uses these.
	spareSends []*zeroCopySend
	localKeys  []uint32
}

// attachNIC is part of Connected.
func (r *remoteRank) attachNIC() {
	m := r.matcher
	r.hasNIC = r.endpoint.Rail() != nil
	if !r.hasNIC {
		return
	}
	if m.cache == nil {
		m.cache = reg.NewCache(m.Bounds, m.Logger)
	}
	r.rail = m.cache.AddRail(r.endpoint.Device())
}

// sendZeroCopy sends a chunk that r.source has acquired, if it is registered
// and the NIC has room.
func (r *remoteRank) sendZeroCopy(op *Op, head []byte, body [][]byte, size int) (posted bool) {
	if !r.hasNIC || op.regs == nil {
		return false
	}
	if len(r.spareSends) == 0 {
		r.spareSends = append(r.spareSends, &zeroCopySend{remote: r})
	}
	n := r.spareSends[len(r.spareSends)-1]
	n.guards, r.localKeys = r.source.appendGuards(n.guards), r.localKeys[:0]
	if op.regs.Name(body, r.rail, &r.localKeys, &n.guards) && n.guards.Acquire() {
		if r.endpoint.SendZeroCopy(head, body, size, r.localKeys, n) {
			n.op, r.spareSends = op, r.spareSends[:len(r.spareSends)-1]
			return true
		}
		n.guards.Release()
	}
	n.reset()
	return false
}

func (n *zeroCopySend) reset() {
	clear(n.guards)
	n.op, n.guards = nil, n.guards[:0]
}

func (n *zeroCopySend) Cancelled() bool {
	n.remote.lock()
	defer n.remote.unlock()
	return n.op.endIfCancelled() || slices.ContainsFunc(n.guards, (*guard.Guard).Closing)
}

func (n *zeroCopySend) Complete() {
	r, op := n.remote, n.op
	n.guards.Release()
	n.reset()
	r.spareSends = append(r.spareSends, n)
	r.lock()
	defer r.unlock()
	op.zeroCopyRefs--
	op.unref(nil)
}

// releaseRegistrations ends a transfer's use of the cache. If that may block,
// it leaves it to a worker with a reference, and returns true.
func (op *Op) releaseRegistrations() (deferred bool) {
	regs := op.regs
	op.regs = nil
	if op.sharesRegs {
		return false
	}
	if !regs.Blocks() {
		regs.Release()
		return false
	}
	op.onWorker(func() error {
		regs.Release()
		return nil
	}, nil)
	return true
}

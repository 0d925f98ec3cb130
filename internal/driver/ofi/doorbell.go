package ofi

import (
	"strings"

	"github.com/ferry-xfer/ferry/internal/nic"
)

// Under ofi_rxm, a signal is a plain write and then a doorbell: an empty message, which the connection keeps in order.
//
// Over tcp, up to libfabric 2.6 at least, it crashes if a connection ends half-way through a write with completion data.
//
// Over verbs there are two faults of libfabric 1.17. Unless receive buffers are shared, ofi_rxm crashes when a
// connection closes with anything unread, since it gives the buffer back to what it has just freed. If they
// are shared, it mistakes a write with completion data for a message.

func needsDoorbell(provider string) bool {
	return strings.HasSuffix(strings.ToLower(provider), ";ofi_rxm")
}

// doorbellReceives is how many receives are kept posted. The provider holds on to any doorbells beyond that.
const doorbellReceives = 64

// A doorbell is a queue's state for those messages.
type doorbell struct {
	outgoing, incoming msg
	doorbellPending    bool // for a write that has started
}

func (q *queue) writeWithDoorbell(id uint32, to nic.Target, from nic.Segment, number uint32) (bool, error) {
	if len(q.freeContexts) < 2 {
		q.wasFull, q.freed = true, false
		return false, q.err
	}
	post := q.freePosts[len(q.freePosts)-1]
	if started, err := q.start(id, true, 0, []nic.Op{{Target: to, Segments: 1}}, []nic.Segment{from}); started == 0 {
		return false, err
	}
	q.outgoing, q.doorbellPending = msg{addr: q.peer, context: q.nextContext(), data: uint64(number)}, true
	q.takeContext(post)
	q.posts[post].pending++
	q.sendDoorbell()
	return true, q.err
}

// sendDoorbell sends the pending doorbell, if there is room.
func (q *queue) sendDoorbell() {
	if !q.doorbellPending || q.err != nil {
		return
	}
	result := q.call(q.endpoint.msg.sendmsg, address(q.endpoint), address(&q.outgoing), fiCompletion|fiRemoteCQData)
	if result != -int(errAgain) {
		q.doorbellPending, q.freed, q.err = false, true, failure("fi_sendmsg", result)
	}
}

func (q *queue) postDoorbellReceive() {
	if q.err == nil {
		q.incoming.addr = fiNotAvailable // which here means anyone
		q.err = failure("fi_recvmsg", q.call(q.endpoint.msg.recvmsg, address(q.endpoint), address(&q.incoming), fiCompletion))
	}
}

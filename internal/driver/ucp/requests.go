package ucp

import (
	"errors"
	"math"

	"github.com/ferry-xfer/ferry/internal/nic"
)

// This file sends and receives messages. Their requests are polled, since a call from C back into Go allocates.

// depth is how many requests an initiator or a target has under way.
const depth = 1024

// requests are completed in their order.
type requests struct {
	entries    [depth]request
	head, tail uint32
}

type request struct {
	handle uintptr // or zero if it has completed
	in     *registration
	then   sequel
	number uint32 // of the event
}

// A sequel follows the completion of a request and of all before it.
type sequel uint8

const (
	nothing sequel = iota
	freeCommand
	reportDone
	reportSignal
	acknowledge
)

func (r *requests) room() int { return depth - int(r.tail-r.head) }

// then gives the latest request its sequel.
func (r *requests) then(what sequel, number uint32) {
	last := &r.entries[(r.tail-1)%depth]
	last.then, last.number = what, number
}

// abandon comes before the worker is destroyed, and release after.
func (r *requests) abandon() {
	for i := r.head; i != r.tail; i++ {
		if handle := r.entries[i%depth].handle; handle != 0 {
			call(lib.requestFree, handle)
		}
	}
}

func (r *requests) release() (err error) {
	for ; r.head != r.tail; r.head++ {
		err = errors.Join(err, r.entries[r.head%depth].in.release())
	}
	return err
}

// isRequest tells a request from a status, which the same functions return.
func isRequest(result uintptr) bool { return int(result) > 0 || int(result) < int(statusLast) }

// handleOf takes the result of a function that starts an operation, and returns zero if that is over.
func (q *queue) handleOf(function string, result uintptr) uintptr {
	q.unsettled = true
	if isRequest(result) {
		return result
	}
	_ = q.fail(status(result).of(function))
	return 0
}

func (r *requests) add(handle uintptr, s span) {
	r.entries[r.tail%depth] = request{handle: handle, in: s.in}
	r.tail++
}

func (q *queue) paramsFor(s span) uintptr {
	q.params.opAttrMask = opMemoryType
	if s.in != nil {
		q.params.opAttrMask, q.params.memh = opMemoryType|opMemh, s.in.memh
	}
	return q.paramsAddress()
}

func (q *queue) send(tag uint64, s span) (handle uintptr) {
	return q.handleOf("ucp_tag_send_nbx", q.call(lib.send, q.endpoint, s.address, s.size, uintptr(tag), q.paramsFor(s)))
}

func (q *queue) receive(tag uint64, s span) (handle uintptr) {
	return q.handleOf("ucp_tag_recv_nbx", q.call(lib.receive, q.worker, s.address, s.size, uintptr(tag), math.MaxUint, q.paramsFor(s)))
}

func (q *queue) receiveProbed(message uintptr, s span) (handle uintptr) {
	return q.handleOf("ucp_tag_msg_recv_nbx", q.call(lib.receiveProbed, q.worker, s.address, s.size, message, q.paramsFor(s)))
}

// tell sends an empty message, and does not wait for it.
func (q *queue) tell(tag uint64) {
	if handle := q.send(tag, span{}); handle != 0 {
		q.call(lib.requestFree, handle)
	}
}

// finished frees a request if it has succeeded.
func (q *queue) finished(handle uintptr) bool {
	if handle == 0 {
		return true
	}
	outcome := status(q.call(lib.requestStatus, handle))
	if outcome == statusOK {
		q.call(lib.requestFree, handle)
	}
	_ = q.fail(outcome.of("an operation failed"))
	return outcome == statusOK
}

// complete returns how many events it has filled in.
func (q *queue) complete(r *requests, events []nic.Event) (n int) {
	for ; r.head != r.tail && q.err == nil; r.head++ {
		next := &r.entries[r.head%depth]
		if n == len(events) {
			q.unsettled = true
			break
		} else if !q.finished(next.handle) {
			break
		}
		q.unsettled = true // there is more room
		_ = q.fail(next.in.release())
		switch next.then {
		case nothing:
		case freeCommand:
			q.freed++
		case reportDone:
			events[n] = nic.Event{Kind: nic.Done, Number: next.number}
			n++
		case reportSignal:
			events[n] = nic.Event{Kind: nic.Signalled, Number: next.number}
			n++
		case acknowledge:
			q.tell(tagAcknowledged)
		}
	}
	return n
}

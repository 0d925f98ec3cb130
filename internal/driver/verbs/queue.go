package verbs

import (
	"fmt"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/nic"
)

// An endpoint is the part of a queue that needs a NIC.
type endpoint interface {
	Address() []byte
	Connect(address []byte) error
	Register(nic.Memory, nic.Access) (nic.Registration, error)
	Close() error

	send(chain []ibvSendWR) error
	inlines(nic.Segment) bool
	repostReceives(count int) error
	poll(into []ibvWC) (int, error)
	// arm asks for one wake-up, at the next completion. Those that are already there cause none.
	arm() error
}

// A queue turns operations into work requests, and completions into events.
type queue struct {
	endpoint
	requests []ibvSendWR   // each is linked to the next, except during a send
	segments []nic.Segment // during a send, since the requests hold only their addresses
	single   [1]nic.Segment
	room     int  // for requests
	wasFull  bool // the last post lacked room

	completions [64]ibvWC
	unread      []ibvWC // those that have been polled, and have yet to become events
	err         error
}

func newQueue(e endpoint, depth int) *queue {
	q := &queue{endpoint: e, requests: make([]ibvSendWR, depth), room: depth}
	for i := range depth - 1 {
		q.requests[i].next = addressOf(&q.requests[i+1])
	}
	return q
}

func (*queue) ImportKey(packed []byte) (nic.Target, error) { return nic.UnpackTarget(packed, rkeySize) }
func (*queue) ReleaseKey(nic.Target)                       {}

func (q *queue) Post(id uint32, write bool, ops []nic.Op, segments []nic.Segment) (int, error) {
	q.wasFull = len(ops) > q.room
	chain := q.requests[:min(len(ops), q.room)]
	if q.err != nil || len(chain) == 0 {
		return 0, q.err
	}
	opcode, used := uint32(opRead), 0
	if write {
		opcode = opWrite
	}
	for i := range chain {
		op, request := &ops[i], &chain[i]
		if op.Segments <= 0 || op.Segments > len(segments)-used {
			return 0, errs.New(errs.ErrRange, "an operation has %d segments, of the %d that are left", op.Segments, len(segments)-used)
		}
		request.sgList, request.numSGE = addressOf(&segments[used]), int32(op.Segments)
		request.opcode, request.remoteAddr, request.rkey = opcode, op.Address, uint32(op.Key)
		used += op.Segments
	}
	q.segments = segments
	q.start(id, chain, 0)
	q.segments = nil
	if q.err != nil {
		return 0, q.err
	}
	return len(chain), nil
}

func (q *queue) Signal(id uint32, to nic.Target, from nic.Segment, number uint32) (bool, error) {
	q.wasFull = q.room == 0
	if q.wasFull || q.err != nil {
		return false, q.err
	}
	q.single[0] = from
	request := &q.requests[0]
	request.sgList, request.numSGE = addressOf(&q.single[0]), 1
	request.opcode, request.remoteAddr, request.rkey = opWriteImmediate, to.Address, uint32(to.Key)
	request.immData = number // it arrives as it lies in memory, and every host that Ferry runs on is little-endian
	var flags uint32
	if q.inlines(from) {
		flags = sendInline
	}
	q.start(id, q.requests[:1], flags)
	return q.err == nil, q.err
}

// start asks for a completion of the last request only. That covers the others, since a reliable
// connection completes in order, and it carries the room that they give back.
func (q *queue) start(id uint32, chain []ibvSendWR, flags uint32) {
	last := &chain[len(chain)-1]
	next := last.next
	last.wrID, last.next, last.sendFlags = uint64(len(chain))<<32|uint64(id), 0, flags|sendSignalled
	q.err = q.send(chain)
	last.next, last.sendFlags = next, 0
	q.room -= len(chain)
}

// Poll returns the events that came before a failure together with it.
func (q *queue) Poll(events []nic.Event) (n int, err error) {
	q.fetch()
	signals := 0
	for ; q.err == nil && n < len(events) && n < len(q.unread); n++ {
		switch completion := &q.unread[n]; {
		case completion.status != statusSuccess:
			q.err = completionError(completion)
			return n, q.err
		case completion.opcode&completedReceive != 0:
			events[n] = nic.Event{Kind: nic.Signalled, Number: completion.immData}
			signals++
		default:
			events[n] = nic.Event{Kind: nic.Done, Number: uint32(completion.wrID)}
			q.room += int(completion.wrID >> 32)
		}
	}
	q.unread = q.unread[n:]
	if signals > 0 {
		q.err = q.repostReceives(signals)
	}
	return n, q.err
}

func (q *queue) fetch() {
	if len(q.unread) == 0 && q.err == nil {
		var n int
		n, q.err = q.poll(q.completions[:])
		q.unread = q.completions[:n]
	}
}

func (q *queue) Sleep() bool {
	if q.wasFull && q.room > 0 {
		q.wasFull = false
		return false
	}
	if len(q.unread) == 0 && q.err == nil {
		q.err = q.arm()
		q.fetch()
	}
	return len(q.unread) == 0 && q.err == nil
}

var statusText = map[uint32]string{
	statusLocalLength:     "local length error: the operation is too long for the NIC",
	statusLocalOperation:  "local queue pair operation error",
	statusLocalProtection: "local protection error: a segment is not registered for this use",
	statusFlushed:         "work request flushed: the connection has failed, as it does on refusing a peer's access",
	statusBadResponse:     "bad response from the peer's NIC",
	statusLocalAccess:     "local access error: the peer's signal fell outside what is registered",
	statusRemoteInvalid:   "remote invalid request error: the peer's NIC does not allow the operation",
	statusRemoteAccess:    "remote access error: the peer's key is closed, or does not allow this range or this access",
	statusRemoteOperation: "remote operation error: the peer's NIC could not complete the operation",
	statusRetriesExceeded: "transport retries exceeded: the peer has closed its end, or the network does not carry RDMA between these ports",
	statusRNRExceeded:     "receiver-not-ready retries exceeded",
	statusFatal:           "fatal error in the NIC",
	statusGeneral:         "general error in the NIC",
}

func completionError(completion *ibvWC) error {
	text, known := statusText[completion.status]
	if !known {
		text = "the operation failed"
	}
	return fmt.Errorf("%s (status %d, vendor code %#x)", text, completion.status, completion.vendorErr)
}

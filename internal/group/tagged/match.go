package tagged

import (
	"maps"
	"math/bits"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/queue"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A message has arrived and has not been matched. It is an eager one with its
// bytes, or an RTS. One that finds no posted receive is queued as unexpected.
type message struct {
	envelope
	data []byte

	// These are set while it is queued.
	comm   *Comm
	serial uint64
	entry  queue.Entry[*message]
}

type envelope struct {
	remote     *remoteRank
	class      wire.Class
	rendezvous bool
	id         uint32
	tag        int
	size       int64
}

// Unexpected messages are pooled by capacity, which is a power of two from
// minCapacity up.
const minCapacity, sizeClasses = 64, 10

var messagePools [sizeClasses]sync.Pool

func sizeClass(size int) int { return bits.Len(uint(max(size, 1)-1) / minCapacity) }

// clone returns a copy that owns its bytes.
func (msg *message) clone() *message {
	index := sizeClass(len(msg.data))
	kept := msg.remote.matcher.spares[index]
	msg.remote.matcher.spares[index] = nil
	if kept == nil {
		kept, _ = messagePools[index].Get().(*message)
	}
	if kept == nil {
		kept = &message{data: make([]byte, minCapacity<<index)}
	}
	// Field by field, since a wide load of what has just been stored in pieces stalls.
	kept.remote, kept.class, kept.rendezvous, kept.id, kept.tag, kept.size = msg.remote, msg.class, msg.rendezvous, msg.id, msg.tag, msg.size
	kept.data = append(kept.data[:0], msg.data...)
	return kept
}

func (msg *message) cost() uint32 { return wire.EnvelopeCost + uint32(len(msg.data)) }

func isRendezvous(msg *message) bool { return msg.rendezvous }

// release returns the message's credit and its memory.
func (msg *message) release() {
	msg.remote.free(msg.class, msg.cost())
	if msg.comm == nil {
		return
	}
	msg.comm.unexpected--
	msg.entry.Leave()
	if msg.rendezvous {
		delete(msg.remote.unexpectedRTS, msg.id)
	}
	m, index := msg.remote.matcher, sizeClass(len(msg.data))
	msg.comm, msg.remote = nil, nil
	if m.spares[index] == nil {
		m.spares[index] = msg
	} else {
		messagePools[index].Put(msg)
	}
}

// decline releases a message that will not be received. The sender of an RTS is
// told why.
func (msg *message) decline(why error) {
	if msg.rendezvous {
		msg.remote.refuse(msg.id, why)
	}
	msg.release()
}

func (s *memberState) discard(concerns func(*message) bool, why error) {
	for class := range s.unexpected {
		for e := s.unexpected[class].First(); e != nil; {
			msg := e.Value
			e = e.Next()
			if concerns(msg) {
				msg.decline(why)
			}
		}
	}
}

func (op *Op) matches(msg *message) bool { return op.Tag == msg.tag || op.Tag == Any }

// find returns the earliest unexpected message that a receive or a probe
// matches.
func (c *Comm) find(op *Op) (found *message) {
	c.deliverHeld()
	if c.unexpected == 0 {
		return nil
	}
	sources := c.members
	if op.Peer != Any {
		sources = sources[op.Peer : op.Peer+1]
	}
	for _, member := range sources {
		e := c.byRank[member].unexpected[op.class].First()
		for e != nil && !op.matches(e.Value) {
			e = e.Next()
		}
		if e != nil && (found == nil || e.Value.serial < found.serial) {
			found = e.Value
		}
	}
	return found
}

// deliver gives a message to the earliest posted receive that matches it, or
// else queues it as unexpected.
func (c *Comm) deliver(msg *message) {
	c.deliverHeld()
	for op := c.receiveFor(msg); op != nil; op = c.receiveFor(msg) {
		if op.match(msg) {
			return
		}
	}
	msg = msg.clone()
	c.matcher.serial++
	msg.comm, msg.serial = c, c.matcher.serial
	c.unexpected++
	c.byRank[msg.remote.rank].unexpected[msg.class].Push(&msg.entry, msg)
	if msg.rendezvous {
		msg.remote.unexpectedRTS[msg.id] = msg
	}
	for op := firstMatch(&c.probes, msg); op != nil; op = firstMatch(&c.probes, msg) {
		op.match(msg)
	}
}

func (c *Comm) resultOf(msg *message) Result {
	return Result{Source: int32(c.byRank[msg.remote.rank].rank), Tag: int32(msg.tag), Size: msg.size}
}

// receiveInline is the fast path for a receive that matches an unexpected eager
// message. It reports whether it has completed the receive.
func (op *Op) receiveInline(msg *message) bool {
	if op.Kind != Receive || msg.rendezvous || op.stored || !op.fits(msg) || op.fill(msg.data) != nil {
		return false
	}
	op.remote, op.result = msg.remote, op.comm.resultOf(msg)
	msg.release()
	if op.callback != nil {
		op.signal()
	}
	return true
}

// match reports whether the operation has taken the message. If not, the
// operation has ended and the message is unchanged.
func (op *Op) match(msg *message) (taken bool) {
	result := op.comm.resultOf(msg)
	if op.Kind == Probe {
		op.result = result
		op.end(nil)
		return false
	}
	if op.endIfCancelled() {
		return false
	}
	sizeErr := op.checkFit(msg)
	var err error
	if !op.Buffer.IsOpen() {
		err = view.ErrRegionClosed
	} else if sizeErr == nil && !msg.rendezvous && !op.stored {
		err = op.fill(msg.data)
	}
	if err != nil {
		op.end(err)
		return false
	}
	op.inQueue.Leave()
	op.remote, op.result = msg.remote, result
	switch {
	case sizeErr != nil:
		msg.decline(sizeErr)
		op.end(sizeErr)
	case msg.rendezvous:
		op.rendezvous, op.id = true, msg.id
		msg.release()
		op.remote.rendezvousReceives[op.id] = op
		op.sendCTS()
	case op.stored && msg.size > 0:
		op.moved = int64(copy(op.stagingBuffer()[:], msg.data))
		msg.release()
		op.save()
	default:
		msg.release()
		op.end(nil)
	}
	return true
}

func (op *Op) fits(msg *message) bool {
	return msg.size == op.Buffer.size || (msg.size < op.Buffer.size && op.op == 0)
}

func (op *Op) checkFit(msg *message) error {
	if !op.fits(msg) {
		return errs.New(errs.ErrRange, "a message of %d bytes from %s does not fit a receive of %d",
			msg.size, op.comm.name(msg.remote.rank), op.Buffer.size)
	}
	return nil
}

// A filler is scratch space for filling buffers under the matcher's lock.
type filler struct {
	bufferView
	copier memcopy.Copier
}

// fill copies an eager message into the receive's buffer.
func (op *Op) fill(data []byte) error {
	if op.Buffer.isBare() && op.op == 0 {
		return memcopy.One(op.Buffer.memory, data)
	}
	f := &op.comm.matcher.filler
	into, ok := f.acquire(&op.Buffer, 0, int64(len(data)))
	if !ok {
		return view.ErrRegionClosed
	}
	defer f.release()
	if op.op != 0 {
		return memcopy.Catch(func() { reduce.Combine(op.typ, op.op, into[0], op.with, data) })
	}
	return f.copier.Scatter(into, data, memcopy.Cached)
}

// maxListed is how many posted receives for each source are in a list, which is
// quickest to search. The rest are hashed, so that a message never scans many
// that do not match it.
const maxListed = 8

// A pattern is what a receive matches. Its source is a world rank. That and its
// tag may be Any.
type pattern struct {
	source, tag int
	class       wire.Class
}

type hashedReceives struct {
	byPattern map[pattern]*queue.Of[*Op]
	sweepAt   int // a receive that is cancelled may leave an empty queue behind
}

// post queues a receive or a probe until a message matches it.
func (c *Comm) post(op *Op) {
	c.matcher.serial++
	op.serial = c.matcher.serial
	q, source := &c.anySource, Any
	if op.Peer != Any {
		q, source = &c.byRank[op.remote.rank].posted[op.class], op.remote.rank
	}
	if op.Kind == Probe {
		q = &c.probes
	} else if isFull(q) {
		q = c.hashed.queueFor(pattern{source, op.Tag, op.class})
	}
	q.Push(&op.inQueue, op)
}

func isFull(list *queue.Of[*Op]) bool {
	n := 0
	for e := list.First(); e != nil; e = e.Next() {
		n++
	}
	return n == maxListed
}

func (h *hashedReceives) queueFor(key pattern) *queue.Of[*Op] {
	if len(h.byPattern) >= h.sweepAt {
		maps.DeleteFunc(h.byPattern, func(_ pattern, q *queue.Of[*Op]) bool { return q.First() == nil })
		h.sweepAt = 2*len(h.byPattern) + maxListed
	}
	if h.byPattern == nil {
		h.byPattern = make(map[pattern]*queue.Of[*Op])
	}
	if h.byPattern[key] == nil {
		h.byPattern[key] = new(queue.Of[*Op])
	}
	return h.byPattern[key]
}

// receiveFor returns the earliest posted receive that matches a message, or
// nil.
func (c *Comm) receiveFor(msg *message) *Op {
	op := earlier(firstMatch(&c.byRank[msg.remote.rank].posted[msg.class], msg), firstMatch(&c.anySource, msg))
	if len(c.hashed.byPattern) == 0 {
		return op
	}
	for _, source := range [...]int{msg.remote.rank, Any} {
		for _, tag := range [...]int{msg.tag, Any} {
			if q := c.hashed.byPattern[pattern{source, tag, msg.class}]; q != nil {
				op = earlier(op, firstMatch(q, msg))
			}
		}
	}
	return op
}

func earlier(op, other *Op) *Op {
	if op == nil || (other != nil && other.serial < op.serial) {
		return other
	}
	return op
}

func firstMatch(q *queue.Of[*Op], msg *message) *Op {
	for e := q.First(); e != nil; e = e.Next() {
		if op := e.Value; op.class == msg.class && op.matches(msg) && (op.remote == nil || op.remote == msg.remote) {
			return op
		}
	}
	return nil
}

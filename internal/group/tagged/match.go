package tagged

import (
	"math/bits"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/queue"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A letter is a message that has come and not been matched: an eager one with its bytes, or an offer.
type letter struct {
	envelope
	data []byte

	// These are set while it is queued.
	box    *Box
	serial uint64
	entry  queue.Entry[*letter]
}

type envelope struct {
	route   *route
	class   wire.Class
	offered bool
	id      uint32
	tag     int
	size    int64
}

// Letters are kept by the room in them, which is a power of two from leastRoom up.
const leastRoom, rooms = 64, 10

var spareLetters [rooms]sync.Pool

func roomIndex(size int) int { return bits.Len(uint(max(size, 1)-1) / leastRoom) }

// keep returns a copy that has its own bytes.
func (l *letter) keep() *letter {
	index := roomIndex(len(l.data))
	kept := l.route.office.spares[index]
	l.route.office.spares[index] = nil
	if kept == nil {
		kept, _ = spareLetters[index].Get().(*letter)
	}
	if kept == nil {
		kept = &letter{data: make([]byte, leastRoom<<index)}
	}
	// Field by field, since a wide load of what has just been stored in pieces stalls.
	kept.route, kept.class, kept.offered, kept.id, kept.tag, kept.size = l.route, l.class, l.offered, l.id, l.tag, l.size
	kept.data = append(kept.data[:0], l.data...)
	return kept
}

func (l *letter) cost() uint32 { return wire.EnvelopeCost + uint32(len(l.data)) }

func isOffer(l *letter) bool { return l.offered }

// retire gives back the letter's credit and its memory.
func (l *letter) retire() {
	l.route.free(l.class, l.cost())
	if l.box == nil {
		return
	}
	l.box.letters--
	l.entry.Leave()
	if l.offered {
		delete(l.route.offers, l.id)
	}
	o, index := l.route.office, roomIndex(len(l.data))
	l.box, l.route = nil, nil
	if o.spares[index] == nil {
		o.spares[index] = l
	} else {
		spareLetters[index].Put(l)
	}
}

// decline retires a letter that will not be received. The sender of an offer is told why.
func (l *letter) decline(why error) {
	if l.offered {
		l.route.refuse(l.id, why)
	}
	l.retire()
}

func (s *slot) discard(concerns func(*letter) bool, why error) {
	for class := range s.letters {
		for e := s.letters[class].First(); e != nil; {
			l := e.Value
			e = e.Next()
			if concerns(l) {
				l.decline(why)
			}
		}
	}
}

func (op *Op) wants(l *letter) bool { return op.Tag == l.tag || op.Tag == Any }

// find returns the earliest letter that a receive or a probe matches.
func (b *Box) find(op *Op) (found *letter) {
	if b.letters == 0 {
		return nil
	}
	sources := b.members
	if op.Peer != Any {
		sources = sources[op.Peer : op.Peer+1]
	}
	for _, member := range sources {
		e := b.slots[member].letters[op.class].First()
		for e != nil && !op.wants(e.Value) {
			e = e.Next()
		}
		if e != nil && (found == nil || e.Value.serial < found.serial) {
			found = e.Value
		}
	}
	return found
}

// deliver gives a letter to the earliest receive that matches it, or else queues it.
func (b *Box) deliver(l *letter) {
	for op := b.receiveFor(l); op != nil; op = b.receiveFor(l) {
		if op.match(l) {
			return
		}
	}
	l = l.keep()
	b.office.serial++
	l.box, l.serial = b, b.office.serial
	b.letters++
	b.slots[l.route.rank].letters[l.class].Push(&l.entry, l)
	if l.offered {
		l.route.offers[l.id] = l
	}
	for op := firstToWant(&b.probes, l); op != nil; op = firstToWant(&b.probes, l) {
		op.match(l)
	}
}

func (b *Box) resultOf(l *letter) Result {
	return Result{Source: int32(b.slots[l.route.rank].rank), Tag: int32(l.tag), Size: l.size}
}

// takeAtOnce is the whole run of the usual receive whose message has come. It reports whether this is one.
func (op *Op) takeAtOnce(l *letter) bool {
	if op.Verb != Receive || l.offered || op.stored || !op.fits(l) || op.fill(l.data) != nil {
		return false
	}
	op.route, op.result = l.route, op.box.resultOf(l)
	l.retire()
	if op.callback != nil {
		op.signal()
	}
	return true
}

// match reports whether the operation has taken the letter. If not it has ended, and the letter is as it was.
func (op *Op) match(l *letter) (taken bool) {
	result := op.box.resultOf(l)
	if op.Verb == Probe {
		op.result = result
		op.end(nil)
		return false
	}
	if op.endIfCancelled() {
		return false
	}
	misfit := op.misfit(l)
	var err error
	if !op.Buffer.IsOpen() {
		err = view.ErrRegionClosed
	} else if misfit == nil && !l.offered && !op.stored {
		err = op.fill(l.data)
	}
	if err != nil {
		op.end(err)
		return false
	}
	op.inQueue.Leave()
	op.route, op.result = l.route, result
	switch {
	case misfit != nil:
		l.decline(misfit)
		op.end(misfit)
	case l.offered:
		op.large, op.id = true, l.id
		l.retire()
		op.route.accepted[op.id] = op
		op.askForMore()
	case op.stored && l.size > 0:
		op.moved = int64(copy(op.window()[:], l.data))
		l.retire()
		op.save()
	default:
		l.retire()
		op.end(nil)
	}
	return true
}

func (op *Op) fits(l *letter) bool {
	return l.size == op.Buffer.size || (l.size < op.Buffer.size && op.op == 0)
}

func (op *Op) misfit(l *letter) error {
	if !op.fits(l) {
		return errs.New(errs.ErrRange, "a message of %d bytes from %s does not fit a receive of %d",
			l.size, op.box.name(l.route.rank), op.Buffer.size)
	}
	return nil
}

// A filler is the scratch space for filling buffers under the office's lock.
type filler struct {
	lens
	copier memcopy.Copier
}

// fill puts an eager message in place.
func (op *Op) fill(data []byte) error {
	if op.Buffer.isBare() && op.op == 0 {
		return memcopy.One(op.Buffer.memory, data)
	}
	f := &op.box.office.filler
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

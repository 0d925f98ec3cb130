package tagged

import (
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// streamFrom is the size from which a message would only flush the cache.
const streamFrom = 4 << 20

// A lander puts the chunks of large messages in place.
type lander struct {
	target lens
	lender transport.Peeker // the lane, if it is one
	// aside collects a body that cannot be read straight into place.
	aside *staging.Buffer
}

// askForMore lets the sender of a large message go on, or ends the receive if all of it is in place.
func (op *Op) askForMore() {
	if op.moved == op.result.Size {
		op.end(nil)
		return
	}
	op.allowed = op.result.Size
	if op.stored {
		op.allowed = min(op.allowed, op.moved+windowSize)
	}
	op.route.tell(wire.Mail{Kind: wire.MailAccept, ID: op.id, Size: op.allowed})
}

// land reads as much of a chunk as has come, without the lock.
func (r *route) land(left int) (n int, err error) {
	op, into, size, err := r.aim(left)
	if err != nil {
		return 0, err
	} else if op == nil {
		return r.collect(left, func([]byte) {})
	}

	landed := 0
	var fault error
	if op.op != 0 {
		n, err = r.collect(left, func(chunk []byte) {
			fault = memcopy.Catch(func() { reduce.Combine(op.typ, op.op, into[0], op.with[op.moved:][:size], chunk) })
			landed = size
		})
	} else {
		n, err = r.line.Transport().Read(into, size, op.mode())
		landed = n
		if _, faulted := err.(*memcopy.Fault); faulted { //nolint:errorlint // a lane does not wrap it
			fault, err = err, nil
		} else if err != nil {
			landed = 0 // they may be the zeros of a spoiled frame
		}
	}
	r.target.release()

	r.lock()
	defer r.unlock()
	op.moved += int64(landed)
	if !op.letGo(fault) || op.moved < op.allowed {
		return n, err
	}
	if op.stored {
		op.save()
	} else {
		op.end(nil)
	}
	return n, err
}

// aim holds the receive that the chunk is for, and the memory for its next bytes. It returns no receive if
// that has ended.
func (r *route) aim(left int) (op *Op, into [][]byte, size int, err error) {
	r.lock()
	defer r.unlock()
	op = r.accepted[r.frame.ID]
	if op == nil || op.endIfCancelled() {
		return nil, nil, 0, nil
	}
	if op.op != 0 {
		left = r.size
	}
	if int64(left) > op.allowed-op.moved || (op.op != 0 && left%op.typ.Size() != 0) {
		return nil, nil, 0, wire.Violation("a chunk of %d bytes that was not asked for", r.size)
	}
	buffer, off := op.place()
	reach := buffer.reach(off, int64(left))
	into, ok := r.target.acquire(&buffer, off, reach)
	if !ok {
		op.end(view.ErrRegionClosed)
		return nil, nil, 0, nil
	}
	op.holds++
	return op, into, int(reach), nil
}

func (op *Op) mode() memcopy.Mode {
	if op.result.Size >= streamFrom && !op.stored {
		return memcopy.Streamed
	}
	return memcopy.Cached
}

// collect calls use once it has the chunk in one piece, which is where it lies if the lane can lend that.
func (r *route) collect(left int, use func(chunk []byte)) (int, error) {
	if r.lender != nil {
		use(r.lender.Peek())
		r.lender.Discard()
		return left, nil
	}
	if r.aside == nil {
		r.aside = staging.Get()
	}
	n, err := r.read(r.aside[r.size-left : r.size])
	if n == left && err == nil { // a spoiled frame comes whole
		use(r.aside[:r.size])
		staging.Put(r.aside)
		r.aside = nil
	}
	return n, err
}

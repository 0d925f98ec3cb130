package tagged

import (
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// streamFrom is the size from which a receive bypasses the cache, which it
// would only flush.
const streamFrom = 4 << 20

// A dataReceiver reads the chunks of rendezvous messages into their buffers.
type dataReceiver struct {
	target lens
	peeker transport.Peeker // the lane, if it can peek
	// bounce collects a body that cannot be read straight into its buffer.
	bounce *staging.Buffer
}

// sendCTS lets the sender of a rendezvous message go on, or completes the
// receive if all of it has arrived.
func (op *Op) sendCTS() {
	if op.moved == op.result.Size {
		op.end(nil)
		return
	}
	op.allowed = op.result.Size
	if op.stored {
		op.allowed = min(op.allowed, op.moved+stagingSize)
	}
	op.remote.queueControl(wire.Message{Kind: wire.MessageCTS, ID: op.id, Size: op.allowed})
}

// receiveData reads as much of a chunk as has arrived, without the lock.
func (r *remoteRank) receiveData(left int) (n int, err error) {
	op, into, size, err := r.acquireTarget(left)
	if err != nil {
		return 0, err
	} else if op == nil {
		return r.collect(left, func([]byte) {})
	}

	received := 0
	var fault error
	if op.op != 0 {
		n, err = r.collect(left, func(chunk []byte) {
			fault = memcopy.Catch(func() { reduce.Combine(op.typ, op.op, into[0], op.with[op.moved:][:size], chunk) })
			received = size
		})
	} else {
		n, err = r.endpoint.Transport().Read(into, size, op.mode())
		received = n
		if _, faulted := err.(*memcopy.Fault); faulted { //nolint:errorlint // a lane does not wrap it
			fault, err = err, nil
		} else if err != nil {
			received = 0 // they may be the zeros that pad a faulted frame
		}
	}
	r.target.release()

	r.lock()
	defer r.unlock()
	op.moved += int64(received)
	if !op.unref(fault) || op.moved < op.allowed {
		return n, err
	}
	if op.stored {
		op.save()
	} else {
		op.end(nil)
	}
	return n, err
}

// acquireTarget references the chunk's receive, and acquires the memory for its
// next bytes. It returns no receive if that has ended.
func (r *remoteRank) acquireTarget(left int) (op *Op, into [][]byte, size int, err error) {
	r.lock()
	defer r.unlock()
	op = r.rendezvousReceives[r.frame.ID]
	if op == nil || op.endIfCancelled() {
		return nil, nil, 0, nil
	}
	if op.op != 0 {
		left = r.size
	}
	if int64(left) > op.allowed-op.moved || (op.op != 0 && left%op.typ.Size() != 0) {
		return nil, nil, 0, wire.Violation("a chunk of %d bytes that was not asked for", r.size)
	}
	buffer, off := op.hostBuffer()
	fitting := buffer.fit(off, int64(left))
	into, ok := r.target.acquire(&buffer, off, fitting)
	if !ok {
		op.end(view.ErrRegionClosed)
		return nil, nil, 0, nil
	}
	op.refs++
	return op, into, int(fitting), nil
}

func (op *Op) mode() memcopy.Mode {
	if op.result.Size >= streamFrom && !op.stored {
		return memcopy.Streamed
	}
	return memcopy.Cached
}

// collect calls use once the whole chunk has arrived. If the lane can peek, use
// sees it in the lane's own memory.
func (r *remoteRank) collect(left int, use func(chunk []byte)) (int, error) {
	if r.peeker != nil {
		use(r.peeker.Peek())
		r.peeker.Discard()
		return left, nil
	}
	if r.bounce == nil {
		r.bounce = staging.Get()
	}
	n, err := r.read(r.bounce[r.size-left : r.size])
	if n == left && err == nil { // a faulted frame has its full length too
		use(r.bounce[:r.size])
		staging.Put(r.bounce)
		r.bounce = nil
	}
	return n, err
}

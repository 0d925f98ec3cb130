package ucp

import (
	"fmt"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/nic"
)

// A post is a command, which lists places in the target's memory, and then one message for each. UCX moves a large one by
// rendezvous, so it is zero-copy and begins only once its destination has posted a receive. docs/reference/protocol.md
// has the bytes.
const (
	// Receives are posted for these, and match in order.
	tagWritten, tagRead, tagAcknowledged = 1, 2, 3

	// The target probes for these.
	tagProbed                 = 1 << 63
	tagWrite, tagReadRequest  = tagProbed | 1, tagProbed | 2
	tagSignalsKey, tagRefused = tagProbed | 3, tagProbed | 4
	// A signal is one message. Its tag has the offset in the upper half, and the number in the lower.
	tagSignal       = tagProbed | 1<<62
	maxSignalOffset = 1<<30 - 1

	placeSize = 8 + 8 + 4 // a key, an offset and a size
	maxPlaces = 64
	// maxCommands is how many may be on their way.
	maxCommands = 64
)

type command [maxPlaces * placeSize]byte

func (c *command) span(size int) span {
	return span{address: uintptr(unsafe.Pointer(c)), size: uintptr(size)}
}

type initiator struct {
	started     requests
	commands    [maxCommands]command
	used, freed uint32 // commands
	signalsTo   uint64 // the key that the target has been told
}

func (q *queue) canCommand(requests int) bool {
	return q.err == nil && q.used-q.freed < maxCommands && q.started.room() > requests
}

func (q *queue) command(tag uint64, ops []nic.Op, segments []nic.Segment) {
	c := &q.commands[q.used%maxCommands]
	q.used++
	places := c[:0]
	for i, op := range ops {
		places = le.AppendUint32(le.AppendUint64(le.AppendUint64(places, op.Key), op.Address), segments[i].Size)
	}
	q.started.add(q.send(tag, c.span(len(places))), span{})
	q.started.then(freeCommand, 0)
}

func (q *queue) Post(id uint32, write bool, ops []nic.Op, segments []nic.Segment) (started int, err error) {
	for started < len(ops) {
		n := min(len(ops)-started, maxPlaces)
		if !q.canCommand(n + 1) {
			break
		}
		if write {
			q.write(ops[started:][:n], segments[started:][:n])
		} else {
			q.read(ops[started:][:n], segments[started:][:n])
		}
		started += n
	}
	if started > 0 {
		q.started.then(reportDone, id)
	}
	return started, q.err
}

func (q *queue) write(ops []nic.Op, segments []nic.Segment) {
	q.command(tagWrite, ops, segments)
	for _, segment := range segments {
		from, err := q.device.localSpan(segment, 0)
		if err != nil {
			_ = q.fail(err)
			return
		}
		q.started.add(q.send(tagWritten, from), from)
	}
	q.started.add(q.receive(tagAcknowledged, span{}), span{})
}

func (q *queue) read(ops []nic.Op, segments []nic.Segment) {
	q.command(tagReadRequest, ops, segments)
	for _, segment := range segments {
		into, err := q.device.localSpan(segment, nic.LocalWrite)
		if err != nil {
			_ = q.fail(err)
			return
		}
		q.started.add(q.receive(tagRead, into), into)
	}
}

func (q *queue) Signal(id uint32, to nic.Target, segment nic.Segment, number uint32) (started bool, err error) {
	if !q.canCommand(1) {
		return false, q.err
	}
	if to.Address > maxSignalOffset {
		return false, q.fail(fmt.Errorf("a signal to offset %d of a registration", to.Address))
	}
	from, err := q.device.localSpan(segment, 0)
	if err != nil {
		return false, q.fail(err)
	}
	if to.Key != q.signalsTo {
		q.signalsTo = to.Key
		q.command(tagSignalsKey, []nic.Op{{Target: to}}, []nic.Segment{{}})
	}
	q.started.add(q.send(tagSignal|to.Address<<32|uint64(number), from), from)
	q.started.then(reportDone, id)
	return q.err == nil, q.err
}

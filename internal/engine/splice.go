package engine

import (
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/splice"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file lets an owner answer a read of a file with the file's own cached pages, which saves both of its copies.
//
// The kernel reads those pages until the reader has the bytes, which may be after the share has closed. So the reader then
// validates the chunk: it asks again in the same slot, and the chunk ends only if the owner still allows it.

const (
	// minSplice is the least chunk whose copies cost more than its pipe and its validation.
	minSplice = 256 << 10
	// Validating the last chunk adds a round trip to a transfer. It must move this many bytes for each nanosecond of that.
	splicedPerNanosecond = 8
	// maxSpliceRoundTrip leaves out long links, on which each chunk would take twice its place in the window.
	maxSpliceRoundTrip = time.Millisecond
)

var errNotSpliced = errs.New(errs.ErrDenied, "only a range of one file can be validated")

// splicer returns nil unless the lane can splice.
func (l *lane) splicer() transport.Splicer {
	if s, ok := l.transport.(transport.Splicer); ok && s.CanSplice() {
		return s
	}
	return nil
}

// offersToValidate reports whether the reader of a chunk would gain by having it spliced.
func (l *lane) offersToValidate(c *chunk) bool {
	r := c.request
	if c.size < minSplice || !r.plan.StagedThere || l.splicer() == nil {
		return false
	}
	first := &l.link.first.queue // whose round trips are those of short frames
	first.mu.Lock()
	roundTrip := first.window.minRTT
	first.mu.Unlock()
	return roundTrip > 0 && roundTrip <= maxSpliceRoundTrip && r.size >= splicedPerNanosecond*roundTrip.Nanoseconds()
}

// validate follows a spliced chunk that is in place.
func (t *transmitter) validate(id uint16) {
	l := t.lane
	if !l.transport.CanSend(0) {
		t.validateLater(id)
		return
	}
	c := chunk{request: l.queue.ref(id), id: id, chunkRange: l.queue.slot(id).chunkRange}
	if c.request == nil { // the transfer has failed already, and keeps its cause
		l.completeSlot(id, errRequestClosed)
		return
	}
	l.queue.slot(id).validating = true
	t.sendChunk(&c)
	l.transport.Flush()
}

// validateLater is for a worker, or a poller that has no room.
func (t *transmitter) validateLater(id uint16) { t.later(func() { t.validate(id) }) }

// spliceFlags returns those of a read.
func (l *lane) spliceFlags(c *chunk) wire.Flags {
	switch {
	case l.queue.slot(c.id).validating:
		return wire.FlagValidate
	case l.offersToValidate(c):
		return wire.FlagSplice
	}
	return 0
}

// pipeFor returns a pipe for a read that its reader will validate, or nil if it has to be staged. The source of a delegated write
// never gets one, since the writer's memory and files must be released when its copy returns.
func (r *responder) pipeFor(a *answer, s *Share, source *view.View) *splice.Pipe {
	if !a.maySplice || s.nested || source.Spliceable() == nil || r.lane.splicer() == nil {
		return nil
	}
	return new(splice.Pipe)
}

func (r *responder) sendSpliced(id uint16) {
	l, a := r.lane, r.slot(id)
	head := l.out.newHead(wire.Header{Op: wire.OpReply, Slot: id, Flags: wire.FlagSplice})
	if err := l.splicer().Splice(head, a.pipe.Descriptor(), a.size); err != nil {
		l.end(err)
	}
	l.moved += frameCost + a.size
	a.pipe.Close()
	a.turn.release()
}

// validate returns why a read of the extents would fail now.
func (r *responder) validate(wanted []wire.Extent) error {
	source := &r.lane.out.source
	if _, err := r.resolve(source, wanted, false); err != nil {
		return err
	}
	file := source.Spliceable()
	if file == nil {
		return errNotSpliced
	}
	if !source.Guards.Acquire() {
		return errShareEnded
	}
	defer source.Guards.Release()
	return file.Validate(source.Extents[0].Off + source.Extents[0].Len)
}

// closePipes is for a lane that has stopped, once its workers have too.
func (r *responder) closePipes() {
	for _, answers := range [][]answer{r.answers[:], r.unreserved} {
		for i := range answers {
			if pipe := answers[i].pipe; pipe != nil {
				pipe.Close()
			}
		}
	}
}

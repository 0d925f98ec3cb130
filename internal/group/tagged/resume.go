package tagged

import (
	"bytes"
	"encoding/binary"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file carries a route from a link that has broken to the next, so that each message arrives once and in order.
//
// A sender keeps a copy of each small frame until the other rank has seen it. The chunks of large messages are not
// copied: the receiver says how far each has come, and the sender goes on from there.

const (
	// maxUnseen is far more than credit lets a rank leave unacknowledged.
	maxUnseen = 64 << 20
	// idleRoom is how large an empty buffer of copies may stay.
	idleRoom = 1 << 20
	// sizesSize is the bytes before each copy: the sizes of its head and its body.
	sizesSize = 8
)

// A resumer is the driver's.
type resumer struct {
	keeps bool // a link of this route can be replaced
	// unseen has the copies, oldest first. Of the numbered frames, kept have been sent and confirmed seen.
	unseen          bytes.Buffer
	kept, confirmed uint32
	seen            uint32 // of the other rank's
	copier          memcopy.Copier

	stage    resumeStage
	opening  []wire.Mail // what has yet to be said on the new link
	replayed int         // the bytes of unseen that have been sent on it

	// breaks counts the links since the other rank last reported another place, or lacked nothing.
	breaks          int
	place, reported place
}

// A place is how far the other rank says that it has come, as a link begins.
type place struct {
	seen   uint32
	landed int64 // summed over the large messages that lack bytes which were sent, plus one for each
}

type resumeStage uint8

const (
	current   resumeStage = iota
	awaiting              // the other rank's MailResume
	replaying             // the copies, and then the counts
)

// beginResume is part of moving in for any link but the first.
func (r *route) beginResume() {
	r.stage, r.opening, r.replayed = awaiting, r.opening[:0], 0
	r.breaks, r.reported = r.breaks+1, place{}
	for id, op := range r.accepted {
		r.opening = append(r.opening, wire.Mail{Kind: wire.MailRewind, ID: id, Size: op.moved})
	}
	r.opening = append(r.opening, wire.Mail{Kind: wire.MailResume, Seen: r.seen})
	if r.aside != nil {
		staging.Put(r.aside)
		r.aside = nil
	}
}

func (r *resumer) isResuming() bool { return r.stage != current || len(r.opening) > 0 }

// transmitResume sends one frame, if there is room.
func (r *route) transmitResume() {
	switch rest := r.unseen.Bytes()[r.replayed:]; {
	case r.breaks > engine.MaxBreaks:
		r.line.Break(engine.ErrStuck)
	case len(r.opening) > 0:
		if m := &r.opening[0]; r.line.HasRoom(0) {
			_ = r.line.Send(m.Append(r.line.NewHead(m.Header())), nil, 0)
			r.opening = r.opening[1:]
		}
	case len(rest) > 0:
		if head, body := splitCopy(rest); r.line.HasRoom(len(body)) {
			r.sendCopy(head, body)
			r.replayed += sizesSize + len(head) + len(body)
		}
	case r.line.HasRoom(0): // the latest counts may have been lost with a frame that is not kept
		_ = r.put(&wire.Mail{Kind: wire.MailCounts}, &r.told, nil, 0)
		r.stage, r.replayed = current, 0
	}
}

// receiveResume takes a MailRewind or a MailResume.
func (r *route) receiveResume(m *wire.Mail) error {
	op := r.offered[m.ID]
	switch {
	case r.stage != awaiting:
		return wire.Violation("mail of kind %d on a link that has not just replaced another", m.Kind)
	case m.Kind == wire.MailResume:
		r.stage, r.reported.seen = replaying, m.Seen
		if r.reported != r.place || (r.reported.landed == 0 && r.unseen.Len() == 0) {
			r.breaks, r.place = 0, r.reported
		}
	case op == nil: // it has been withdrawn
	case m.Size > op.moved:
		return wire.Violation("a rewind to %d, when %d bytes have gone", m.Size, op.moved)
	case m.Size < op.moved:
		r.reported.landed += m.Size + 1
		op.moved = m.Size
		op.proceed()
	}
	return nil
}

// keep sends a numbered frame from a copy. It fails as Send does.
func (r *route) keep(head []byte, body [][]byte, size int) error {
	r.unseen.Grow(sizesSize + len(head) + size)
	entry := binary.LittleEndian.AppendUint64(r.unseen.AvailableBuffer(), uint64(len(head))|uint64(size)<<32)
	entry = append(entry, head...)
	entry = entry[:len(entry)+size]
	if err := r.copier.Gather(entry[len(entry)-size:], body, memcopy.Cached); err != nil {
		r.line.Break(err)
		return err
	}
	r.unseen.Write(entry)
	r.kept++
	r.sendCopy(splitCopy(entry))
	return nil
}

func splitCopy(entry []byte) (head, body []byte) {
	headSize, bodySize := binary.LittleEndian.Uint32(entry), binary.LittleEndian.Uint32(entry[4:])
	return entry[sizesSize:][:headSize], entry[sizesSize+headSize:][:bodySize]
}

func (r *route) sendCopy(head, body []byte) {
	r.onePart[0] = body
	// The lane builds its next head where this one is, so that must not be among the copies.
	_ = r.line.Send(append(r.line.NewHead(wire.Header{})[:0], head...), r.onePart[:min(len(body), 1)], len(body))
	r.onePart[0] = nil
}

// confirm drops the copies of the frames that the other rank has seen. A frame that is sent again has an old count.
func (r *resumer) confirm(seen uint32) error {
	if int32(seen-r.kept) > 0 {
		return wire.Violation("%d frames have been seen, of %d sent", seen, r.kept)
	}
	for ; int32(seen-r.confirmed) > 0; r.confirmed++ {
		head, body := splitCopy(r.unseen.Bytes())
		r.replayed = max(r.replayed-len(r.unseen.Next(sizesSize+len(head)+len(body))), 0)
	}
	if r.unseen.Len() > maxUnseen {
		return wire.Violation("over %d bytes of frames have not been acknowledged", maxUnseen)
	} else if r.unseen.Len() == 0 && r.unseen.Cap() > idleRoom {
		r.unseen = bytes.Buffer{}
	}
	return nil
}

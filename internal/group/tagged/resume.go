package tagged

import (
	"bytes"
	"encoding/binary"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file resumes on a new link after one has broken, so that each message
// arrives once and in order.
//
// A sender keeps a copy of each small frame until the other rank has seen it.
// Chunks of rendezvous messages are not copied: the receiver says how much of
// each has arrived, and the sender goes on from there.

const (
	// maxUnseen is far more than credit lets a rank leave unacknowledged.
	maxUnseen = 64 << 20
	// maxIdleCapacity is how large an empty buffer of copies may stay.
	maxIdleCapacity = 1 << 20
	// sizesSize is the bytes before each copy: the sizes of its head and its body.
	sizesSize = 8
)

// Only the poller uses a resumer.
type resumer struct {
	resumable bool // the link can be replaced, so frames are kept
	// unseen holds the copies, oldest first. Of the numbered frames, kept have
	// been sent, and confirmed have been seen.
	unseen          bytes.Buffer
	kept, confirmed uint32
	seen            uint32 // how many of the other rank's numbered frames have arrived
	copier          memcopy.Copier

	stage    resumeStage
	opening  []wire.Message // frames to send first on the new link
	replayed int            // the bytes of unseen that have been sent on it

	// breaks counts the links since the other rank last reported progress, or
	// lacked nothing.
	breaks                int
	position, newPosition position
}

// A position is how much the other rank says it has received, at the start of a
// link.
type position struct {
	seen     uint32
	received int64 // summed over the rendezvous messages that lack bytes which were sent, plus one for each
}

type resumeStage uint8

const (
	current   resumeStage = iota
	awaiting              // the other rank's MessageResume
	replaying             // the copies, and then the counts
)

// beginResume is part of Connected, for any link but the first.
func (r *remoteRank) beginResume() {
	r.stage, r.opening, r.replayed = awaiting, r.opening[:0], 0
	r.breaks, r.newPosition = r.breaks+1, position{}
	for id, op := range r.rendezvousReceives {
		r.opening = append(r.opening, wire.Message{Kind: wire.MessageRewind, ID: id, Size: op.moved})
	}
	r.opening = append(r.opening, wire.Message{Kind: wire.MessageResume, Seen: r.seen})
	if r.bounce != nil {
		staging.Put(r.bounce)
		r.bounce = nil
	}
}

func (r *resumer) isResuming() bool { return r.stage != current || len(r.opening) > 0 }

// transmitResume sends one frame, if there is room.
func (r *remoteRank) transmitResume() {
	switch rest := r.unseen.Bytes()[r.replayed:]; {
	case r.breaks > engine.MaxBreaks:
		r.endpoint.Break(engine.ErrStuck)
	case len(r.opening) > 0:
		if frame := &r.opening[0]; r.endpoint.HasRoom(0) {
			_ = r.endpoint.Send(frame.Append(r.endpoint.NewHead(frame.Header())), nil, 0)
			r.opening = r.opening[1:]
		}
	case len(rest) > 0:
		if head, body := splitCopy(rest); r.endpoint.HasRoom(len(body)) {
			r.sendCopy(head, body)
			r.replayed += sizesSize + len(head) + len(body)
		}
	case r.endpoint.HasRoom(0): // the latest counts may have been lost with a frame that is not kept
		_ = r.put(&wire.Message{Kind: wire.MessageCounts}, &r.reported, nil, 0)
		r.stage, r.replayed = current, 0
	}
}

// receiveResume handles a MessageRewind or a MessageResume.
func (r *remoteRank) receiveResume(frame *wire.Message) error {
	op := r.rendezvousSends[frame.ID]
	switch {
	case r.stage != awaiting:
		return wire.Violation("a message frame of kind %d on a link that has not just replaced another", frame.Kind)
	case frame.Kind == wire.MessageResume:
		r.stage, r.newPosition.seen = replaying, frame.Seen
		if r.newPosition != r.position || (r.newPosition.received == 0 && r.unseen.Len() == 0) {
			r.breaks, r.position = 0, r.newPosition
		}
	case op == nil: // it has been withdrawn
	case frame.Size > op.moved:
		return wire.Violation("a rewind to %d, when %d bytes have gone", frame.Size, op.moved)
	case frame.Size < op.moved:
		r.newPosition.received += frame.Size + 1
		op.moved = frame.Size
		op.proceed()
	}
	return nil
}

// keep sends a numbered frame from a copy. It fails as Send does.
func (r *remoteRank) keep(head []byte, body [][]byte, size int) error {
	r.unseen.Grow(sizesSize + len(head) + size)
	entry := binary.LittleEndian.AppendUint64(r.unseen.AvailableBuffer(), uint64(len(head))|uint64(size)<<32)
	entry = append(entry, head...)
	entry = entry[:len(entry)+size]
	if err := r.copier.Gather(entry[len(entry)-size:], body, memcopy.Cached); err != nil {
		r.endpoint.Break(err)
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

func (r *remoteRank) sendCopy(head, body []byte) {
	r.onePart[0] = body
	// The lane builds its next head where this one is, so that must not be among the copies.
	_ = r.endpoint.Send(append(r.endpoint.NewHead(wire.Header{})[:0], head...), r.onePart[:min(len(body), 1)], len(body))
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
	} else if r.unseen.Len() == 0 && r.unseen.Cap() > maxIdleCapacity {
		r.unseen = bytes.Buffer{}
	}
	return nil
}

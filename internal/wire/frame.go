// Package wire is the format of everything that crosses between agents, as docs/protocol.md
// describes it. Every decoder here takes its input from a peer that is not trusted to behave.
package wire

import (
	"encoding/binary"

	"github.com/ferry-xfer/ferry/internal/errs"
)

// Version changes whenever an agent of the previous version would misread the wire.
const Version = 2

// Limits that both sides enforce.
const (
	MaxHead       = 32 << 10  // bytes in a frame's head
	MaxBody       = 512 << 10 // bytes in a frame's body
	MaxExtents    = 1024      // in one frame
	Tags          = 64        // unanswered requests on a lane, in each direction
	Channels      = 4         // message queues, each with its own credit
	MaxNote       = 4 << 20   // bytes in a message
	MaxRidingNote = 1024      // bytes in a message that rides in the head of a write
	MaxName       = 1024      // bytes in the name of an agent or a share
	MaxDetail     = 1024      // bytes of text with a failure
)

var le = binary.LittleEndian

// An Op says what a frame is for.
type Op uint8

// The first four, OpReport and OpPull are requests, and each gets one OpReply with the same tag.
const (
	OpWrite   Op = 1 + iota // rest: Arg bytes of note, then extents; body: the bytes
	OpRead                  // rest: extents
	OpOpen                  // rest: a share's name
	OpNote                  // Arg: the whole note's size; body: a fragment of it
	OpReply                 // Arg: a Status; rest: a Grant, or why it failed; body: the bytes read
	OpCredit                // Arg: more credit on Channel; rest: how many notes have started to arrive on it
	OpPing                  // a sign of life
	OpGoodbye               // the sender has closed this peer
	OpReport                // rest: a Report
	OpPull                  // rest: a Pull
	OpCancel                // the request with this tag may as well fail
	OpMail                  // between the ranks of a group: see Mail
)

// Flags qualify an Op.
type Flags uint8

// The flags.
const (
	FlagNote     Flags = 1 << iota // a note starts in this frame
	FlagStreamed                   // the write is part of a transfer too large for the cache
	FlagUnread                     // with credit: notes are queued on the channel, and none has ever been taken
)

// A Header starts the head of every frame.
type Header struct {
	Op      Op
	Tag     uint8
	Channel uint8
	Flags   Flags
	Arg     uint32
}

// HeaderSize is the encoded size of a Header.
const HeaderSize = 8

// Append encodes the header.
func (h Header) Append(b []byte) []byte {
	return le.AppendUint64(b, uint64(h.Op)|uint64(h.Tag)<<8|uint64(h.Channel)<<16|uint64(h.Flags)<<24|uint64(h.Arg)<<32)
}

// ParseHeader splits a frame's head into its header and the rest.
func ParseHeader(head []byte) (h Header, rest []byte, err error) {
	if len(head) < HeaderSize {
		return h, nil, Violation("a head of %d bytes", len(head))
	}
	h = Header{Op(head[0]), head[1], head[2], Flags(head[3]), le.Uint32(head[4:])}
	if h.Op < OpWrite || h.Op > OpMail || h.Tag >= Tags || h.Channel >= Channels {
		return h, nil, Violation("operation %d with tag %d on channel %d", h.Op, h.Tag, h.Channel)
	}
	return h, head[HeaderSize:], nil
}

// CheckFrame checks the lengths that a transport has read, before it trusts them.
func CheckFrame(head, body uint32) error {
	if head < HeaderSize || head > MaxHead || body > MaxBody {
		return Violation("a frame with a head of %d bytes and a body of %d", head, body)
	}
	return nil
}

// AppendCount encodes the rest of an OpCredit.
func AppendCount(b []byte, count uint64) []byte { return le.AppendUint64(b, count) }

// ParseCount undoes AppendCount.
func ParseCount(b []byte) (uint64, error) {
	if len(b) < 8 {
		return 0, Violation("a count of %d bytes", len(b))
	}
	return le.Uint64(b), nil
}

// NoteCost is the credit that a note uses. The overhead bounds the number of empty ones.
func NoteCost(size int) int { return size + 256 }

// Violation returns the error for which a peer is dropped.
func Violation(format string, args ...any) error { return errs.New(errs.ErrProtocol, format, args...) }

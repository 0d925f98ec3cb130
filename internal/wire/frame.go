// Package wire is the format of everything that crosses between agents, as docs/reference/protocol.md
// describes it. Every decoder here takes its input from a peer that is not trusted to behave.
package wire

import (
	"encoding/binary"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// Version changes whenever an agent of the previous version would misread the wire.
const Version = 2

// Limits that both sides enforce.
const (
	MaxHead         = 32 << 10  // bytes in a frame's head
	MaxBody         = 512 << 10 // bytes in a frame's body
	MaxExtents      = 1024      // in one frame
	Slots           = 4096      // unanswered requests on a lane, in each direction
	ReservedSlots   = 64        // the lowest of those, for which the receiver always has memory
	Channels        = 4         // notification queues, each with its own credit
	MaxNotification = 4 << 20   // bytes in a notification
	MaxPiggyback    = 1024      // bytes in a notification that is piggybacked in the head of a write
	MaxName         = 1024      // bytes in the name of an agent or a share
	MaxDetail       = 1024      // bytes of text with a failure
)

var le = binary.LittleEndian

// An Op says what a frame is for.
type Op uint8

// The first four, OpReport, OpDelegate and OpValidate are requests, and each gets one OpReply with the same slot.
const (
	OpWrite    Op = 1 + iota // rest: Arg bytes of notification, then extents; body: the bytes
	OpRead                   // rest: extents
	OpOpen                   // rest: a share's name
	OpNotify                 // Arg: the whole notification's size; body: a fragment of it
	OpReply                  // Arg: a Status; rest: a Descriptor, or why it failed; body: the bytes read
	OpCredit                 // Arg: more credit on Channel; rest: its Receipts
	OpPing                   // rest: a Ping
	OpGoodbye                // the sender has ended the session; Arg: GoodbyeLost, or 0 if it has closed this peer
	OpReport                 // rest: a Report
	OpDelegate               // rest: a Delegation
	OpCancel                 // the request in this slot may as well fail
	OpMessage                // between the ranks of a group: see Message
	OpGrow                   // to the link's dialer; Arg: how many lanes the link should have
	OpValidate               // rest: share IDs; the reply has a byte for each
)

// GoodbyeLost says that the sender has taken the receiver for lost, and will have it back.
const GoodbyeLost = 1

// Flags qualify an Op.
type Flags uint8

// The flags.
const (
	FlagNotify   Flags = 1 << iota // a notification starts in this frame
	FlagStreamed                   // the write is part of a transfer too large for the cache
	FlagUnread                     // with credit: notifications are queued on the channel, and none has ever been taken
	FlagCounted                    // on a write: Arg is its transfer's serial number; on a notification: rest is a Count
	FlagOrphan                     // nobody waits for the reply to this notification, and a link that is not resumable sends none
	FlagSplice                     // on a read: its sender would validate it; on the reply: it must, once the bytes are in place
	FlagValidate                   // the read asks for no bytes, but only whether it would still succeed
	FlagUnkeyed                    // on a reply: one of the request's shares is open, but its remote keys have been revoked
)

// A Header starts the head of every frame.
type Header struct {
	Op      Op
	Slot    uint16
	Channel uint8
	Flags   Flags
	Arg     uint32
}

// HeaderSize is the encoded size of a Header.
const HeaderSize = 8

// Append encodes the header.
func (h Header) Append(b []byte) []byte {
	return le.AppendUint64(b, uint64(h.Op)|uint64(h.Flags)<<8|uint64(h.Slot)<<16|uint64(h.Channel)<<28|uint64(h.Arg)<<32)
}

// ParseHeader splits a frame's head into its header and the rest.
func ParseHeader(head []byte) (h Header, rest []byte, err error) {
	if len(head) < HeaderSize {
		return h, nil, Violation("a head of %d bytes", len(head))
	}
	h = Header{Op: Op(head[0]), Flags: Flags(head[1]), Slot: le.Uint16(head[2:]) % Slots, Channel: head[3] >> 4, Arg: le.Uint32(head[4:])}
	if h.Op < OpWrite || h.Op > OpValidate || h.Channel >= Channels {
		return h, nil, Violation("operation %d in slot %d on channel %d", h.Op, h.Slot, h.Channel)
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

// A Count is what must be in place before an early notification is delivered: Size bytes of the writes with that serial number.
type Count struct {
	Serial uint32
	Size   int64
}

// Append encodes the rest of an OpNotify.
func (c Count) Append(b []byte) []byte {
	return le.AppendUint64(le.AppendUint32(b, c.Serial), uint64(c.Size))
}

// ParseCount undoes Append.
func ParseCount(b []byte) (Count, error) {
	if len(b) < 12 {
		return Count{}, Violation("a count of %d bytes", len(b))
	}
	return Count{le.Uint32(b), int64(le.Uint64(b[4:]))}, nil
}

// A Ping is a sign of life. Its stamp is the age of the link on the sender's clock, and its echo the latest stamp that
// the sender has had, or zero.
type Ping struct{ Stamp, Echo time.Duration }

// Append encodes the rest of an OpPing.
func (p Ping) Append(b []byte) []byte {
	return le.AppendUint64(le.AppendUint64(b, uint64(p.Stamp)), uint64(p.Echo))
}

// ParsePing undoes Append.
func ParsePing(b []byte) (Ping, error) {
	if len(b) < 16 {
		return Ping{}, Violation("a ping of %d bytes", len(b))
	}
	return Ping{time.Duration(le.Uint64(b)), time.Duration(le.Uint64(b[8:]))}, nil
}

// NotificationCost is the credit that a notification uses. The overhead bounds the number of empty ones.
func NotificationCost(size int) int { return size + 256 }

// Violation returns the error for which a peer is dropped.
func Violation(format string, args ...any) error { return errs.New(errs.ErrProtocol, format, args...) }

// Every agent lets its peers read a share of zeros.
const (
	ProbeName = "\x00probe"
	ProbeID   = 0x65626f7270 // "probe"
	ProbeSize = 64 << 20
)

package wire

import "math"

// Limits on the messages from one rank to another, which both enforce.
const (
	// MaxEager is the largest message that may be sent before its receive is
	// posted.
	MaxEager = 32 << 10
	// EnvelopeCost is the credit that any message uses until it is matched, beside the bytes of an eager one.
	EnvelopeCost = 128
	// An eager message may bring the credit in use up to EagerCredit, and an RTS
	// up to RendezvousCredit.
	EagerCredit      = 256 << 10
	RendezvousCredit = EagerCredit + 8192*EnvelopeCost
)

// A Class is a stream of messages with its own credit. It is the Channel of an
// OpMessage frame.
type Class uint8

// The classes.
const (
	Tagged Class = iota
	Collective
	Classes
)

// A MessageKind is the Slot of an OpMessage frame.
type MessageKind uint8

// The kinds, with the fields of Message that each uses.
const (
	MessageCounts   MessageKind = iota // only the counts
	MessageEager                       // Comm, Tag; body: the message
	MessageRTS                         // Comm, Tag, ID, Size: ready to send a rendezvous message
	MessageCTS                         // ID, Size: clear to send it up to this offset
	MessageData                        // ID; body: its next bytes
	MessageComplete                    // ID: the receive has completed
	MessageRefuse                      // ID, Text: the receiver has given up. Tag is 1 if the message does not fit
	MessageWithdraw                    // ID, Text: the sender has given up
	MessageLeave                       // Comm: the sender has closed this group
	MessageRevoke                      // Comm, Text: the group has failed. ID is the rank at fault, and Tag is 1 if it was lost
	// These two come first on a link that replaces another.
	MessageRewind // ID, Size: resend a rendezvous message from this offset
	MessageResume // ends the rewinds; resend the numbered frames after Seen
)

// Counts are piggybacked on every frame between two ranks. They are totals, and
// wrap around.
type Counts struct {
	// Freed is the credit that has been returned.
	Freed [Classes]uint32
	// Acked is how many frames have been acknowledged: see Message.WantsAck.
	Acked uint32
}

// Message is the head of an OpMessage frame.
type Message struct {
	Counts
	// Seen is how many numbered frames have come from the other rank, and wraps around.
	Seen  uint32
	Kind  MessageKind
	Class Class
	Comm  uint64 // the communicator
	Tag   uint32
	ID    uint32
	Size  int64
	Text  string
}

const (
	shortMessageHead = 24 // the bytes after the header, in the kinds that every small message needs
	longMessageHead  = 36
)

// WantsAck reports whether the frame counts towards Acked.
func (m *Message) WantsAck() bool {
	return m.Kind == MessageLeave || (m.Kind == MessageEager && m.Class == Tagged)
}

// IsNumbered reports whether the frame counts towards Seen.
func (m *Message) IsNumbered() bool {
	return m.Kind != MessageCounts && m.Kind != MessageData && m.Kind < MessageRewind
}

// Header returns the header that Append follows.
func (m *Message) Header() Header {
	return Header{Op: OpMessage, Slot: uint16(m.Kind), Channel: uint8(m.Class), Arg: m.Acked}
}

// Append encodes the rest of the head.
func (m *Message) Append(b []byte) []byte {
	b = le.AppendUint64(b, uint64(m.Freed[Tagged])|uint64(m.Freed[Collective])<<32)
	b = le.AppendUint64(le.AppendUint64(b, m.Comm), uint64(m.Tag)|uint64(m.Seen)<<32)
	if m.Kind > MessageEager {
		b = append(le.AppendUint64(le.AppendUint32(b, m.ID), uint64(m.Size)), m.Text...)
	}
	return b
}

// Parse undoes Header and Append, for a frame with a body of the given size.
func (m *Message) Parse(h Header, rest []byte, body int) error {
	m.Kind, m.Class, m.Acked = MessageKind(h.Slot), Class(h.Channel), h.Arg
	long := m.Kind > MessageEager
	switch {
	case m.Kind > MessageResume || m.Class >= Classes || len(rest) < shortMessageHead || (long && len(rest) < longMessageHead):
		return Violation("a message frame of kind %d and class %d with a head of %d bytes", m.Kind, m.Class, len(rest))
	case m.Kind == MessageData && body == 0, m.Kind == MessageEager && body > MaxEager, m.Kind != MessageData && m.Kind != MessageEager && body > 0:
		return Violation("a message frame of kind %d with a body of %d bytes", m.Kind, body)
	}
	m.Freed[Tagged], m.Freed[Collective] = le.Uint32(rest), le.Uint32(rest[4:])
	m.Comm, m.Tag, m.Seen = le.Uint64(rest[8:]), le.Uint32(rest[16:]), le.Uint32(rest[20:])
	if long {
		m.ID, m.Size = le.Uint32(rest[shortMessageHead:]), int64(le.Uint64(rest[shortMessageHead+4:]))
		m.Text = string(rest[longMessageHead:min(len(rest), longMessageHead+MaxDetail)])
	}
	if m.Tag > math.MaxInt32 || (long && m.Size < 0) {
		return Violation("a message with tag %d and size %d", m.Tag, m.Size)
	}
	return nil
}

package wire

import "math"

// Limits on the messages from one rank to another, which both enforce.
const (
	// MaxEager is the largest message that may be sent before it is asked for.
	MaxEager = 32 << 10
	// EnvelopeCost is the credit that any message uses until it is matched, beside the bytes of an eager one.
	EnvelopeCost = 128
	// An eager message may bring the credit in use up to EagerCredit, and an offer up to OfferCredit.
	EagerCredit = 256 << 10
	OfferCredit = EagerCredit + 8192*EnvelopeCost
)

// A Class is a stream of messages with credit of its own. It is the Channel of an OpMail.
type Class uint8

// The classes.
const (
	Tagged Class = iota
	Collective
	Classes
)

// A MailKind is the Tag of an OpMail.
type MailKind uint8

// The kinds, with the fields of Mail that each has.
const (
	MailCounts   MailKind = iota // nothing but the counts
	MailEager                    // Box, Tag; body: the message
	MailOffer                    // Box, Tag, ID, Size: a message that waits to be accepted
	MailAccept                   // ID, Size: send the offered message up to this offset
	MailData                     // ID; body: its next bytes
	MailLanded                   // ID: all of it is in place
	MailRefuse                   // ID, Text: the receiver has given up on it. Tag is 1 if it does not fit
	MailWithdraw                 // ID, Text: the sender has
	MailLeave                    // Box: the sender has closed this group
	MailBreak                    // Box, Text: the group is of no more use. ID is the rank at fault, and Tag is 1 if it was lost
	// These two come first on a link that replaces another.
	MailRewind // ID, Size: send an accepted message again from this offset
	MailResume // there are no more of those; send the numbered frames after Seen again
)

// Counts ride on every frame between two ranks. They are totals, and wrap around.
type Counts struct {
	// Freed is the credit that has been given back.
	Freed [Classes]uint32
	// Taken is how many frames that are to be acknowledged have been dealt with: see Mail.WantsAck.
	Taken uint32
}

// Mail is the head of an OpMail.
type Mail struct {
	Counts
	// Seen is how many numbered frames have come from the other rank, and wraps around.
	Seen  uint32
	Kind  MailKind
	Class Class
	Box   uint64 // the group
	Tag   uint32
	ID    uint32
	Size  int64
	Text  string
}

const (
	shortMail = 24 // the bytes after the header, in the kinds that every small message needs
	longMail  = 36
)

// WantsAck reports whether the frame counts towards Taken.
func (m *Mail) WantsAck() bool {
	return m.Kind == MailLeave || (m.Kind == MailEager && m.Class == Tagged)
}

// IsNumbered reports whether the frame counts towards Seen.
func (m *Mail) IsNumbered() bool {
	return m.Kind != MailCounts && m.Kind != MailData && m.Kind < MailRewind
}

// Header returns the header that Append follows.
func (m *Mail) Header() Header {
	return Header{Op: OpMessage, Slot: uint8(m.Kind), Channel: uint8(m.Class), Arg: m.Taken}
}

// Append encodes the rest of the head.
func (m *Mail) Append(b []byte) []byte {
	b = le.AppendUint64(b, uint64(m.Freed[Tagged])|uint64(m.Freed[Collective])<<32)
	b = le.AppendUint64(le.AppendUint64(b, m.Box), uint64(m.Tag)|uint64(m.Seen)<<32)
	if m.Kind > MailEager {
		b = append(le.AppendUint64(le.AppendUint32(b, m.ID), uint64(m.Size)), m.Text...)
	}
	return b
}

// Parse undoes Header and Append, for a frame with a body of the given size.
func (m *Mail) Parse(h Header, rest []byte, body int) error {
	m.Kind, m.Class, m.Taken = MailKind(h.Slot), Class(h.Channel), h.Arg
	long := m.Kind > MailEager
	switch {
	case m.Kind > MailResume || m.Class >= Classes || len(rest) < shortMail || (long && len(rest) < longMail):
		return Violation("mail of kind %d and class %d with a head of %d bytes", m.Kind, m.Class, len(rest))
	case m.Kind == MailData && body == 0, m.Kind == MailEager && body > MaxEager, m.Kind != MailData && m.Kind != MailEager && body > 0:
		return Violation("mail of kind %d with a body of %d bytes", m.Kind, body)
	}
	m.Freed[Tagged], m.Freed[Collective] = le.Uint32(rest), le.Uint32(rest[4:])
	m.Box, m.Tag, m.Seen = le.Uint64(rest[8:]), le.Uint32(rest[16:]), le.Uint32(rest[20:])
	if long {
		m.ID, m.Size = le.Uint32(rest[shortMail:]), int64(le.Uint64(rest[shortMail+4:]))
		m.Text = string(rest[longMail:min(len(rest), longMail+MaxDetail)])
	}
	if m.Tag > math.MaxInt32 || (long && m.Size < 0) {
		return Violation("mail with tag %d and size %d", m.Tag, m.Size)
	}
	return nil
}

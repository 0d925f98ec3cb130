package addr

import (
	"encoding/binary"
	"math"

	"github.com/ferry-xfer/ferry/internal/wire"
)

// An Encoder appends the fields of a front end's message. docs/reference/protocol.md has their formats.
type Encoder []byte

// Numbers appends unsigned varints.
func (out *Encoder) Numbers(values ...uint64) {
	for _, v := range values {
		*out = binary.AppendUvarint(*out, v)
	}
}

// Text appends a length and that many bytes.
func (out *Encoder) Text(text []byte) {
	out.Numbers(uint64(len(text)))
	*out = append(*out, text...)
}

// Snapshot appends one.
func (out *Encoder) Snapshot(s *Snapshot) {
	var whole uint64
	if s.Complete {
		whole = 1
	}
	out.Numbers(s.Generation, whole, uint64(len(s.Shared)))
	for _, r := range s.Shared {
		out.Numbers(uint64(r.Kind), r.Addr, r.Device)
		out.Text(r.Descriptor.Append(nil))
	}
	out.Numbers(uint64(len(s.Omitted)))
	for _, r := range s.Omitted {
		out.Numbers(uint64(r.Kind), r.Addr, r.Len, r.Device, r.Since)
	}
}

// A Decoder reads what an Encoder has written. It records damage in a flag, so that callers check only once.
type Decoder struct {
	Rest    []byte
	Damaged bool
}

// Number reads one.
func (in *Decoder) Number() uint64 {
	value, n := binary.Uvarint(in.Rest)
	in.Rest, in.Damaged = in.Rest[max(n, 0):], in.Damaged || n <= 0
	return value
}

// Text reads one, and does not copy it.
func (in *Decoder) Text() (text []byte) {
	if n := in.Number(); n <= uint64(len(in.Rest)) {
		text, in.Rest = in.Rest[:n], in.Rest[n:]
	} else {
		in.Damaged = true
	}
	return text
}

// Snapshot reads one.
func (in *Decoder) Snapshot() (s Snapshot) {
	s.Generation, s.Complete = in.Number(), in.Number() != 0
	for left := in.Number(); left > 0 && !in.Damaged; left-- {
		kind, row := in.Number(), Row{Addr: in.Number(), Device: in.Number()}
		descriptor, err := wire.ParseDescriptor(in.Text())
		row.Len = uint64(descriptor.Size)
		in.Damaged = in.Damaged || err != nil || kind > uint64(Unified) || !Kind(kind).isMemory() || row.Addr > math.MaxInt64-row.Len
		s.Shared = append(s.Shared, SharedRange{Kind(kind), row, descriptor})
	}
	for left := in.Number(); left > 0 && !in.Damaged; left-- {
		kind, row := in.Number(), Row{Addr: in.Number(), Len: in.Number(), Device: in.Number()}
		s.Omitted = append(s.Omitted, OmittedRange{Kind(kind), row, in.Number()})
	}
	return s
}

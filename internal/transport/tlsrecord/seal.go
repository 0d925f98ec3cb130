package tlsrecord

import (
	"encoding/binary"
	"slices"
)

// A Sealer makes the records of one direction of a connection. They must all be sent, in order.
type Sealer struct {
	keys trafficKeys
}

// NewSealer takes over a traffic secret, which no other sealer may ever be given.
func NewSealer(secret []byte) (*Sealer, error) {
	s := new(Sealer)
	return s, s.keys.derive(secret)
}

// UpdateKeyIfDue must come before each record. If that would be its key's last, it appends a KeyUpdate in its place.
// The sealer is of no use after an error.
func (s *Sealer) UpdateKeyIfDue(out []byte) ([]byte, error) {
	if s.keys.sequence < recordsPerKey-1 {
		return out, nil
	}
	return s.updateKey(out)
}

func (s *Sealer) updateKey(out []byte) ([]byte, error) {
	out, content := Reserve(out, len(keyUpdate))
	copy(content, keyUpdate)
	return s.seal(out, len(content), typeHandshake), s.keys.update()
}

// Reserve makes room past the end of out for a record with 1 to [MaxContent] bytes, and returns where they go.
func Reserve(out []byte, size int) (grown, content []byte) {
	out = slices.Grow(out, Overhead+size)
	start := len(out) + HeaderSize
	return out, out[start : start+size]
}

// Seal encrypts the content that has been put where [Reserve] said, and extends out by its record.
func (s *Sealer) Seal(out []byte, size int) []byte { return s.seal(out, size, typeApplicationData) }

func (s *Sealer) seal(out []byte, size int, contentType byte) []byte {
	if s.keys.sequence >= recordsPerKey {
		panic("tlsrecord: a record past the limit of its key")
	}
	start := len(out)
	out = binary.BigEndian.AppendUint16(append(out, headerStart...), uint16(Overhead-HeaderSize+size))
	inner := out[len(out):][:size+1]
	inner[size] = contentType
	return s.keys.aead.Seal(out, s.keys.nextNonce(), inner, out[start:])
}

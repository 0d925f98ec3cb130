package tlsrecord

import (
	"errors"

	"github.com/ferry-xfer/ferry/internal/wire"
)

// ErrNotAuthentic is for a record that has been changed, dropped, repeated or made without the key. Anyone on the path can
// cause it, so it is no fault of the peer's.
var ErrNotAuthentic = errors.New("a TLS record is not authentic")

// An Opener reads the records of one direction of a connection. It is of no use after an error.
type Opener struct {
	keys trafficKeys
}

// NewOpener takes over a traffic secret.
func NewOpener(secret []byte) (*Opener, error) {
	o := new(Opener)
	return o, o.keys.derive(secret)
}

// Cut returns the first record of a stream, or nil if some of it has yet to come.
func Cut(stream []byte) ([]byte, error) {
	if len(stream) < HeaderSize {
		return nil, nil
	}
	size := RecordSize(stream)
	switch {
	case string(stream[:len(headerStart)]) != headerStart || size <= Overhead || size > Overhead+MaxContent:
		return nil, ErrNotAuthentic
	case size > len(stream):
		return nil, nil
	}
	return stream[:size], nil
}

// Open returns the data of a record that [Cut] gave, or none for a KeyUpdate. It decrypts to the start of scratch if the
// record fits there, and otherwise in place. Both are written before the record is known to be authentic, so
// both must be private.
//
// It takes only what a [Sealer] makes: data without padding, and a KeyUpdate as each key's last record. So a peer
// cannot keep a reader busy with records that give it nothing.
func (o *Opener) Open(record, scratch []byte) (data []byte, inScratch bool, err error) {
	header, sealed := record[:HeaderSize], record[HeaderSize:]
	inScratch = len(sealed)-tagSize <= len(scratch)
	if !inScratch {
		scratch = sealed
	}
	inner, err := o.keys.aead.Open(scratch[:0], o.keys.nextNonce(), sealed, header)
	if err != nil {
		return nil, false, ErrNotAuthentic
	}
	content, contentType := inner[:len(inner)-1], inner[len(inner)-1]
	switch isLast := o.keys.sequence == recordsPerKey; {
	case !isLast && contentType == typeApplicationData:
		return content, inScratch, nil
	case isLast && contentType == typeHandshake && string(content) == keyUpdate:
		return nil, false, o.keys.update()
	}
	return nil, false, wire.Violation("a TLS record of type %d as number %d of its key", contentType, o.keys.sequence)
}

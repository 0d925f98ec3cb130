package wire

import "slices"

// Receipts say what has become of a session's notifications on one channel, which are numbered from 1.
type Receipts struct {
	Started uint64 // how many have started to arrive
	// Refused are those of them that will not be delivered, in order. Only the latest Slots can be unanswered, so older
	// ones are forgotten.
	Refused []uint64
}

// Refuse marks the latest notification.
func (r *Receipts) Refuse() {
	r.Refused = append(r.recent(), r.Started)
}

func (r Receipts) recent() []uint64 {
	refused := r.Refused
	for len(refused) > 0 && r.Started-refused[0] >= Slots {
		refused = refused[1:]
	}
	return refused
}

// HasDelivered is for a notification that has started.
func (r Receipts) HasDelivered(notification uint64) bool {
	_, refused := slices.BinarySearch(r.Refused, notification)
	return !refused
}

// Append encodes the rest of an OpCredit.
func (r Receipts) Append(b []byte) []byte {
	b = le.AppendUint64(b, r.Started)
	for _, notification := range r.recent() {
		b = le.AppendUint16(b, uint16(r.Started-notification))
	}
	return b
}

// ParseReceipts undoes Append.
func ParseReceipts(b []byte) (Receipts, error) {
	if len(b) < 8 || len(b) > 8+2*Slots || len(b)%2 != 0 {
		return Receipts{}, Violation("receipts of %d bytes", len(b))
	}
	r := Receipts{Started: le.Uint64(b)}
	for limit, rest := min(r.Started, Slots), b[8:]; len(rest) > 0; rest = rest[2:] {
		age := uint64(le.Uint16(rest))
		if age >= limit {
			return Receipts{}, Violation("receipts that are out of order")
		}
		r.Refused, limit = append(r.Refused, r.Started-age), age
	}
	return r, nil
}

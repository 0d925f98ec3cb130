package wire

import "github.com/ferry-xfer/ferry/internal/nic"

// Keys let a peer's cards reach a share, which is some ranges of memory end to end.
type Keys struct {
	Rails   int
	Ends    []int64      // of each range, in the share
	Targets []nic.Target // of each range's first byte, on each of the owner's rails in turn
	// ReadOnly keys leave the writes of a writable share to frames. OnGPU says that some range is a GPU's memory.
	ReadOnly, OnGPU bool
}

const keysSize = 5 // the two counts, and flags

func rangeSize(rails int) int { return 8 + 16*rails }

// MaxKeyedRanges returns how many ranges fit in a grant.
func MaxKeyedRanges(rails int) int {
	return (MaxHead - HeaderSize - descriptorSize - maxReasonSize - keysSize) / rangeSize(rails)
}

func (k *Keys) append(b []byte) []byte {
	b = le.AppendUint16(le.AppendUint16(b, uint16(k.Rails)), uint16(len(k.Ends)))
	b = appendFlags(b, k.ReadOnly, k.OnGPU)
	for i, end := range k.Ends {
		b = le.AppendUint64(b, uint64(end))
		for _, t := range k.Targets[i*k.Rails:][:k.Rails] {
			b = le.AppendUint64(le.AppendUint64(b, t.Address), t.Key)
		}
	}
	return b
}

// parseKeys checks that the ranges make up a share of the given size.
func parseKeys(b []byte, size int64) (*Keys, error) {
	if len(b) < keysSize {
		return nil, Violation("a grant's keys are cut short")
	}
	k, ranges := &Keys{Rails: int(le.Uint16(b)), ReadOnly: b[4]&1 != 0, OnGPU: b[4]&2 != 0}, int(le.Uint16(b[2:]))
	b = b[keysSize:]
	if ranges*rangeSize(k.Rails) > len(b) {
		return nil, Violation("keys for %d ranges on %d rails in %d bytes", ranges, k.Rails, len(b))
	}
	var reached int64
	for range ranges {
		end := int64(le.Uint64(b))
		b = b[8:]
		if end <= reached {
			return nil, Violation("a keyed range from %d to %d", reached, end)
		}
		k.Ends, reached = append(k.Ends, end), end
		for range k.Rails {
			k.Targets, b = append(k.Targets, nic.Target{Address: le.Uint64(b), Key: le.Uint64(b[8:])}), b[16:]
		}
	}
	if reached != size {
		return nil, Violation("keys for %d bytes of a share of %d", reached, size)
	}
	return k, nil
}

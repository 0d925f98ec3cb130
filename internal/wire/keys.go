package wire

import (
	"slices"
)

// Keys are the remote keys of a share, which consists of ranges of memory laid end to end.
type Keys struct {
	Rails int
	Ends  []int64 // of each range, in the share
	// Packed has each range's key on each of the owner's rails in turn. Only a NIC driver understands the bytes.
	Packed [][]byte
	// ReadOnly keys leave the writes of a writable share to frames. OnGPU says that some range is a GPU's memory.
	ReadOnly, OnGPU bool
}

const (
	keysHeaderSize = 7 // the two counts, the flags and the common key size
	// keysRoom is what a share descriptor has left for its ranges.
	keysRoom = MaxHead - HeaderSize - descriptorSize - maxReasonSize - keysHeaderSize
	// MaxKeyedRanges is more ranges than fit in a share descriptor, however short their keys are.
	MaxKeyedRanges = keysRoom / 8
)

// commonSize returns the size that all the keys have. If it is zero, each key is sent with its own.
func (k *Keys) commonSize() int {
	if len(k.Packed) == 0 || slices.ContainsFunc(k.Packed, func(key []byte) bool { return len(key) != len(k.Packed[0]) }) {
		return 0
	}
	return len(k.Packed[0])
}

// Capacity returns how many ranges fit in a share descriptor, if they are on average like those in k.
// So k itself fits unless it has more than that.
func (k *Keys) Capacity() int {
	size := 8 * len(k.Ends)
	if k.commonSize() == 0 {
		size += 2 * len(k.Packed)
	}
	for _, key := range k.Packed {
		size += len(key)
	}
	return keysRoom * len(k.Ends) / max(size, 1)
}

func (k *Keys) append(b []byte) []byte {
	common := k.commonSize()
	b = le.AppendUint16(le.AppendUint16(b, uint16(k.Rails)), uint16(len(k.Ends)))
	b = le.AppendUint16(appendFlags(b, k.ReadOnly, k.OnGPU), uint16(common))
	for i, end := range k.Ends {
		b = le.AppendUint64(b, uint64(end))
		for _, key := range k.Packed[i*k.Rails:][:k.Rails] {
			if common == 0 {
				b = le.AppendUint16(b, uint16(len(key)))
			}
			b = append(b, key...)
		}
	}
	return b
}

// parseKeys checks that the ranges make up a share of the given size. The result does not refer to b.
func parseKeys(b []byte, size int64) (*Keys, error) {
	if len(b) < keysHeaderSize {
		return nil, keysCutShort()
	}
	k := &Keys{Rails: int(le.Uint16(b)), ReadOnly: b[4]&1 != 0, OnGPU: b[4]&2 != 0}
	ranges, common := int(le.Uint16(b[2:])), int(le.Uint16(b[5:]))
	b = slices.Clone(b[keysHeaderSize:min(len(b), MaxHead)])
	var reached int64
	for range ranges {
		if len(b) < 8 {
			return nil, keysCutShort()
		}
		end := int64(le.Uint64(b))
		if end <= reached {
			return nil, Violation("a keyed range from %d to %d", reached, end)
		}
		k.Ends, reached, b = append(k.Ends, end), end, b[8:]
		for range k.Rails {
			n := common
			if n == 0 && len(b) >= 2 {
				n, b = int(le.Uint16(b)), b[2:]
			}
			if n == 0 || n > len(b) {
				return nil, Violation("a remote key of %d bytes, with %d left in the share descriptor", n, len(b))
			}
			k.Packed, b = append(k.Packed, b[:n:n]), b[n:]
		}
	}
	if reached != size {
		return nil, Violation("keys for %d bytes of a share of %d", reached, size)
	}
	return k, nil
}

func keysCutShort() error { return Violation("a share descriptor's keys are cut short") }

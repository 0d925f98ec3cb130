package wire

import (
	"encoding/binary"
	"math"
	"slices"
)

// Keys are the remote keys of a share, which consists of ranges of memory laid end to end.
type Keys struct {
	// Rails are the owner's NICs that have keys, and Near those of them that are nearest to some range.
	Rails, Near RailSet
	Ends        []int64 // of each range, in the share
	// NearEach has the nearest for each range, or is nil if the ranges are alike.
	NearEach []RailSet
	// Packed has each range's key on each of Rails in turn. Only a NIC driver understands the bytes.
	Packed [][]byte
	// ReadOnly keys leave the writes of a writable share to frames. OnGPU says that some range is a GPU's memory.
	ReadOnly, OnGPU bool
}

const (
	keysHeaderSize = 5 // the count, the flags and the common key size
	// keysRoom is what a share descriptor has left for its sets of NICs and its ranges.
	keysRoom = MaxHead - HeaderSize - descriptorSize - maxReasonSize - keysHeaderSize
	// MaxKeyedRanges is more ranges than fit in a share descriptor, however short their keys are.
	MaxKeyedRanges = keysRoom / 8
)

// Key returns the packed key of range i on one of Rails.
func (k *Keys) Key(i, rail int) []byte { return k.Packed[i*k.Rails.Len()+k.Rails.Index(rail)] }

// NearAt returns the NICs that are nearest to the share's bytes from off to end, which may be past its own.
func (k *Keys) NearAt(off int64) (near RailSet, end int64) {
	if k.NearEach == nil {
		return k.Near, math.MaxInt64
	}
	i, _ := slices.BinarySearch(k.Ends, off+1)
	return k.NearEach[i], k.Ends[i]
}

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
	size := 8*len(k.Ends) + 8*len(k.NearEach)
	if k.commonSize() == 0 {
		size += 2 * len(k.Packed)
	}
	for _, key := range k.Packed {
		size += len(key)
	}
	return (keysRoom - len(k.appendSets(nil))) * len(k.Ends) / max(size, 1)
}

func (k *Keys) appendSets(b []byte) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(b, uint64(k.Rails)), uint64(k.Near))
}

func (k *Keys) append(b []byte) []byte {
	common, rails := k.commonSize(), k.Rails.Len()
	b = le.AppendUint16(b, uint16(len(k.Ends)))
	b = k.appendSets(le.AppendUint16(appendFlags(b, k.ReadOnly, k.OnGPU, k.NearEach != nil), uint16(common)))
	for i, end := range k.Ends {
		b = le.AppendUint64(b, uint64(end))
		if k.NearEach != nil {
			b = le.AppendUint64(b, uint64(k.NearEach[i]))
		}
		for _, key := range k.Packed[i*rails:][:rails] {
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
	ranges, flags, common := int(le.Uint16(b)), b[2], int(le.Uint16(b[3:]))
	k := &Keys{ReadOnly: flags&1 != 0, OnGPU: flags&2 != 0}
	b = slices.Clone(b[keysHeaderSize:min(len(b), MaxHead)])
	for _, set := range []*RailSet{&k.Rails, &k.Near} {
		members, n := binary.Uvarint(b)
		if n <= 0 {
			return nil, keysCutShort()
		}
		*set, b = RailSet(members), b[n:]
	}
	k.Near &= k.Rails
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
		if flags&4 != 0 {
			if len(b) < 8 {
				return nil, keysCutShort()
			}
			k.NearEach, b = append(k.NearEach, RailSet(le.Uint64(b))&k.Rails), b[8:]
		}
		for range k.Rails.Len() {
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

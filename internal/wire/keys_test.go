package wire

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// keysOf returns keys of one size for each rail, for ranges of one byte.
func keysOf(ranges int, sizes ...int) *Keys {
	k := &Keys{Rails: FirstRails(len(sizes)) << 3, Near: 1 << 3}
	for i := range ranges {
		k.Ends = append(k.Ends, int64(i+1))
		for _, size := range sizes {
			k.Packed = append(k.Packed, Noise(byte(i), size))
		}
	}
	return k
}

func TestHowManyKeysFitInADescriptor(t *testing.T) {
	const verbs, libfabric = 12, 16
	for want, sizes := range map[int][]int{
		1585: {verbs}, 1321: {libfabric}, 139: {200, libfabric}, 0: {MaxHead},
		172: slices.Repeat([]int{libfabric}, 11), 168: slices.Repeat([]int{verbs}, 15),
	} {
		if got := keysOf(1, sizes...).Capacity(); got != want {
			t.Errorf("with keys of %v bytes, %d ranges fit, want %d", sizes, got, want)
		}
		full := Descriptor{Size: int64(want), Keys: keysOf(want, sizes...), Unmapped: strings.Repeat("x", MaxDetail)}
		b := full.Append(nil)
		if HeaderSize+len(b) > MaxHead || !reflect.DeepEqual(Must(ParseDescriptor(b)), full) {
			t.Errorf("with keys of %v bytes, a full descriptor of %d bytes does not arrive", sizes, len(b))
		}
	}
}

func FuzzKeys(f *testing.F) {
	unlike := keysOf(3, 200, 1).append(nil)
	f.Add(keysOf(3, 12, 12).append(nil), int64(3))
	apart := keysOf(2, 12, 12)
	apart.NearEach = []RailSet{1 << 3, 1 << 4}
	f.Add(apart.append(nil), int64(2))
	f.Add(apart.append(nil)[:keysHeaderSize+12], int64(2))
	f.Add(unlike, int64(3))
	f.Add(unlike[:len(unlike)-1], int64(3))
	f.Add(unlike[:len(unlike)-2], int64(3))
	f.Add(keysOf(1, 0).append(nil), int64(1))
	f.Add(Filled(0xff, keysHeaderSize), int64(1))
	f.Fuzz(func(t *testing.T, input []byte, size int64) {
		b := slices.Clone(input)
		k, err := parseKeys(b, size)
		if refused(t, err) {
			return
		}
		if len(k.Packed) != k.Rails.Len()*len(k.Ends) || len(k.Packed) > len(b) || len(slices.Concat(k.Packed...)) > min(len(b), MaxHead) {
			t.Fatalf("%d bytes gave %d keys for %d ranges on %d rails", len(b), len(k.Packed), len(k.Ends), k.Rails.Len())
		}
		encoded := k.append(nil)
		clear(b) // as a frame's head is reused
		if again, err := parseKeys(encoded, size); !reflect.DeepEqual(again, k) {
			t.Fatalf("%+v came back as %+v, with error %v", k, again, err)
		}
	})
}

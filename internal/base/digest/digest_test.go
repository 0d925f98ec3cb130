package digest

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func plainNH(data []byte, key *[passes][blockSize]byte) (sums []byte) {
	word := binary.LittleEndian.Uint32
	for block := range slices.Chunk(data, blockSize) {
		for pass := range key {
			var sum uint64
			for i := 0; i < blockSize; i += 8 {
				sum += uint64(word(block[i:])+word(key[pass][i:])) * uint64(word(block[i+4:])+word(key[pass][i+4:]))
			}
			sums = binary.LittleEndian.AppendUint64(sums, sum)
		}
	}
	return sums
}

func TestTheKernelIsNH(t *testing.T) {
	if !hasKernel {
		t.Skip("this processor has no kernel")
	}
	const blocks = 3
	key := Must(NewKey("a"))
	for _, data := range [][]byte{Noise(1, blocks*blockSize+1)[1:], Filled(0xff, blocks*blockSize)} {
		sums := make([]byte, blocks*sumsSize+1)
		nh(&sums[0], &data[0], blocks, key.nh)
		WantBytes(t, sums, append(plainNH(data, key.nh), 0))
	}
}

func TestEveryByteAndTheKeyCount(t *testing.T) {
	h, other := Hasher{Key: Must(NewKey("a"))}, Hasher{Key: Must(NewKey("b"))}
	for _, size := range []int{1, blockSize - 1, blockSize, 2*blockSize + 17} {
		data := Noise(1, size)
		sum := h.Sum(data)
		for i := range data {
			data[i] ^= 1 << (i % 8)
			if h.Sum(data) == sum {
				t.Fatalf("byte %d of %d does not count", i, size)
			}
			data[i] ^= 1 << (i % 8)
		}
		if h.Sum(data) != sum || other.Sum(data) == sum {
			t.Fatalf("the digest of %d bytes does not follow from them and the key", size)
		}
	}
}

func TestOnlySumsThatWereMadeAlikeContradict(t *testing.T) {
	sum := func(seed byte) Sum { return (&Hasher{Key: Must(NewKey("a"))}).Sum(Noise(seed, blockSize)) }
	first := sum(1)
	if first.Contradicts(sum(1)) || !first.Contradicts(sum(2)) || first.Contradicts(Sum{}) {
		t.Fatal("sums under one seed must contradict just when their inputs differ")
	}
	defer func(had bool) { hasKernel = had }(hasKernel)
	hasKernel = false
	if first.Contradicts(sum(1)) {
		t.Fatal("another processor's sum of the same bytes contradicts")
	}
}

func BenchmarkSum(b *testing.B) {
	const chunk, size = 256 << 10, 512 << 20
	h, data := Hasher{Key: Must(NewKey("a"))}, Filled(1, size)
	b.SetBytes(chunk)
	for off := 0; b.Loop(); off = (off + chunk) % size {
		h.Sum(data[off:][:chunk])
	}
}

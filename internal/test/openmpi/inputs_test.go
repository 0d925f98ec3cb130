package openmpi

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
)

// A pool is a range of the file of inputs that holds one kind of number.
type pool int

const (
	anyBits pool = iota
	oddBits      // a product of these never wears down to zero
	exact32
	exact64
	general32
	general64
	pools
)

const (
	poolSize = 16 << 20
	// poolPeriod is a prime number of words, so that no part or segment lines up with the repeats.
	poolPeriod = 100_003
	// largestGeneral bounds the magnitude of the general floats.
	largestGeneral = 2
)

func (p pool) start() int { return int(p) * poolSize }

// inputs returns the pools, end to end.
func inputs() []byte {
	random := rand.New(rand.NewPCG(1, 2))
	signed := func(x float64) float64 { return math.Copysign(x, random.Float64()-0.5) }
	// Sums and products of nine of these fit in a float32, in any order.
	exact := func() float64 { return signed([]float64{0.5, 0.75, 1, 1.25, 1.5, 2, 3, 5}[random.IntN(8)]) }
	general := func() float64 { return signed(largestGeneral / (1 + 15*random.Float64())) }
	pair := func(draw func() float64) uint64 {
		return uint64(math.Float32bits(float32(draw())))<<32 | uint64(math.Float32bits(float32(draw())))
	}
	var all []byte
	for _, word := range [pools]func() uint64{
		anyBits:   random.Uint64,
		oddBits:   func() uint64 { return random.Uint64() | 0x0101010101010101 },
		exact32:   func() uint64 { return pair(exact) },
		exact64:   func() uint64 { return math.Float64bits(exact()) },
		general32: func() uint64 { return pair(general) },
		general64: func() uint64 { return math.Float64bits(general()) },
	} {
		var period []byte
		for range poolPeriod {
			period = binary.NativeEndian.AppendUint64(period, word())
		}
		all = append(all, bytes.Repeat(period, poolSize/len(period)+1)[:poolSize]...)
	}
	return all
}

package reduce

import (
	"math"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// A format describes a 16-bit float as its standard does.
type format struct {
	name               string
	fractionBits, bias int
	infinity, nan      uint16
	widen              func(uint16) float32
	narrow             func(float32) uint16
}

var (
	float16  = format{"float16", 10, 15, 0x7c00, 0x7e00, FromFloat16, ToFloat16}
	bfloat16 = format{"bfloat16", 7, 127, 0x7f80, 0x7fc0, FromBFloat16, ToBFloat16}
)

// magnitude reads infinity as the next power of two, which is how rounding sees it.
func (f format) magnitude(half uint16) float64 {
	exponent, fraction := int(half&0x7fff)>>f.fractionBits, int(half)&(1<<f.fractionBits-1)
	if exponent > 0 {
		fraction += 1 << f.fractionBits
	}
	return math.Ldexp(float64(fraction), max(exponent, 1)-f.bias-f.fractionBits)
}

func (f format) value(half uint16) float64 {
	magnitude := f.magnitude(half)
	if half&0x7fff > f.infinity {
		return math.NaN()
	} else if half&0x7fff == f.infinity {
		magnitude = math.Inf(1)
	}
	return math.Copysign(magnitude, float64(int16(half)))
}

func TestEveryHalfWidensExactlyAndComesBack(t *testing.T) {
	for _, f := range []format{float16, bfloat16} {
		for i := range 1 << 16 {
			half := uint16(i)
			got, want := float64(f.widen(half)), f.value(half)
			back := f.narrow(f.widen(half))
			if math.IsNaN(want) && math.IsNaN(got) && back == f.nan {
				continue
			}
			if math.IsNaN(want) || math.Float64bits(got) != math.Float64bits(want) || back != half {
				t.Fatalf("%s %#04x is %v, but widens to %v and comes back as %#04x", f.name, half, want, got, back)
			}
		}
	}
}

func TestNarrowingRoundsToNearestEven(t *testing.T) {
	for _, f := range []format{float16, bfloat16} {
		check := func(value float32, want uint16) {
			if got, negated := f.narrow(value), f.narrow(-value); got != want || negated != want|0x8000 {
				t.Fatalf("%s: ±%x becomes %#04x and %#04x, want ±%#04x", f.name, value, got, negated, want)
			}
		}
		for below := range f.infinity {
			tie := float32((f.magnitude(below) + f.magnitude(below+1)) / 2)
			check(math.Nextafter32(tie, 0), below)
			check(tie, below+below&1)
			check(math.Nextafter32(tie, math.MaxFloat32), below+1)
		}
		check(math.SmallestNonzeroFloat32, 0)
		check(math.MaxFloat32, f.infinity)
	}
}

func TestANaNStaysOneWhenItsPayloadIsDropped(t *testing.T) {
	for _, f := range []format{float16, bfloat16} {
		for _, bits := range []uint32{0x7f80_0001, 0xff80_0001, 0x7fff_ffff, 0xffff_ffff} {
			if got := f.narrow(math.Float32frombits(bits)); got != f.nan {
				t.Errorf("%s: %#x becomes %#04x", f.name, bits, got)
			}
		}
	}
}

package reduce

import "math"

// The one NaN of each type that a result can be.
const (
	nanFloat16  = 0x7e00
	nanBFloat16 = 0x7fc0
	nanFloat32  = 0x7fc0_0000
	nanFloat64  = 0x7ff8_0000_0000_0000
)

const (
	signFloat16     = 0x8000
	signFloat32     = 0x8000_0000
	infinityFloat16 = 0x7c00
	infinityFloat32 = 0x7f80_0000

	// extraBits is how much longer a float32's fraction is than a float16's.
	extraBits = 23 - 10
	// extraBias is how much greater the bias of a float32's exponent is, in that exponent's place.
	extraBias = (127 - 15) << 23
)

// ToFloat16 rounds to the nearest float16, and a tie to the even one. Every NaN becomes the same one.
func ToFloat16(f float32) uint16 {
	bits := math.Float32bits(f)
	sign, magnitude := uint16(bits>>16)&signFloat16, bits&^signFloat32
	switch {
	case magnitude > infinityFloat32:
		return nanFloat16
	case magnitude >= math.Float32bits(0x1p16):
		return sign | infinityFloat16
	case magnitude >= math.Float32bits(0x1p-14):
		return sign | uint16(shiftToEven(magnitude-extraBias, extraBits))
	default:
		// Just above 0.5, float32s are as far apart as subnormal float16s, so the addition rounds.
		return sign | uint16(math.Float32bits(math.Float32frombits(magnitude)+0.5))
	}
}

// FromFloat16 returns the exact value of a float16.
func FromFloat16(half uint16) float32 {
	sign, magnitude := uint32(half&signFloat16)<<16, uint32(half&^signFloat16)
	switch {
	case magnitude >= infinityFloat16:
		return math.Float32frombits(sign | infinityFloat32 | magnitude<<extraBits)
	case magnitude >= 1<<10:
		return math.Float32frombits(sign | (magnitude<<extraBits + extraBias))
	default:
		return math.Float32frombits(sign | math.Float32bits(float32(magnitude)*0x1p-24))
	}
}

// ToBFloat16 rounds to the nearest bfloat16, and a tie to the even one. Every NaN becomes the same one.
func ToBFloat16(f float32) uint16 {
	bits := math.Float32bits(f)
	if bits&^signFloat32 > infinityFloat32 {
		return nanBFloat16
	}
	return uint16(shiftToEven(bits, 16))
}

// FromBFloat16 returns the exact value of a bfloat16.
func FromBFloat16(half uint16) float32 { return math.Float32frombits(uint32(half) << 16) }

// shiftToEven drops a float's last n bits, rounding to nearest even. A carry out of the fraction
// rightly raises the exponent, as far as infinity.
func shiftToEven(bits uint32, n uint) uint32 {
	return (bits + (1<<(n-1) - 1) + bits>>n&1) >> n
}

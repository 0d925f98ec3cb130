package group

import (
	"math/bits"
	"reflect"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/group/reduce"
)

// A Number is a type of element. Types derived from uint16 are left out, since one derived from [Float16]
// would be summed as an integer.
type Number interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | uint16 | ~uint32 | ~uint64 | ~uintptr |
		~float32 | ~float64 | Float16 | BFloat16
}

// A Float16 holds the bits of an IEEE 754 half-precision number.
type Float16 uint16

// ToFloat16 rounds to the nearest Float16, and a tie to the even one.
func ToFloat16(f float32) Float16 { return Float16(reduce.ToFloat16(f)) }

// Float32 returns the exact value.
func (h Float16) Float32() float32 { return reduce.FromFloat16(uint16(h)) }

// A BFloat16 holds the upper half of the bits of a float32.
type BFloat16 uint16

// ToBFloat16 rounds to the nearest BFloat16, and a tie to the even one.
func ToBFloat16(f float32) BFloat16 { return BFloat16(reduce.ToBFloat16(f)) }

// Float32 returns the exact value.
func (h BFloat16) Float32() float32 { return reduce.FromBFloat16(uint16(h)) }

// An Op makes one number out of two. Integers wrap. Min and Max take -0 to be less than +0, and give NaN if
// either number is NaN. The 16-bit floats are rounded after each step.
type Op uint8

// The operations.
const (
	Sum Op = iota + 1
	Product
	Min
	Max
)

// String returns the name in lower case, such as "sum".
func (op Op) String() string { return reduce.Op(op).String() }

func typeOf[T Number]() reduce.Type {
	var zero T
	switch any(zero).(type) {
	case Float16:
		return reduce.Float16
	case BFloat16:
		return reduce.BFloat16
	}
	width := reduce.Type(bits.TrailingZeros(uint(unsafe.Sizeof(zero))))
	switch kind := reflect.TypeFor[T]().Kind(); {
	case kind == reflect.Float32:
		return reduce.Float32
	case kind == reflect.Float64:
		return reduce.Float64
	case zero-1 < 0:
		return reduce.Int8 + width
	default:
		return reduce.Uint8 + width
	}
}

func bytesOf[T Number](s []T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(zero)))
}

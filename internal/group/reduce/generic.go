package reduce

import (
	"math"
	"unsafe"
)

type integer interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

type float interface{ float32 | float64 }

// combineGeneric is the generic version of the kernels, in plain Go.
func combineGeneric(t Type, op Op, dst, a, b []byte) {
	switch t {
	case Int8:
		combineIntegers[int8](op, dst, a, b)
	case Int16:
		combineIntegers[int16](op, dst, a, b)
	case Int32:
		combineIntegers[int32](op, dst, a, b)
	case Int64:
		combineIntegers[int64](op, dst, a, b)
	case Uint8:
		combineIntegers[uint8](op, dst, a, b)
	case Uint16:
		combineIntegers[uint16](op, dst, a, b)
	case Uint32:
		combineIntegers[uint32](op, dst, a, b)
	case Uint64:
		combineIntegers[uint64](op, dst, a, b)
	case Float16:
		combineHalves(op, dst, a, b, FromFloat16, ToFloat16)
	case BFloat16:
		combineHalves(op, dst, a, b, FromBFloat16, ToBFloat16)
	case Float32:
		combineFloats(op, dst, a, b, math.Float32frombits(nanFloat32))
	case Float64:
		combineFloats(op, dst, a, b, math.Float64frombits(nanFloat64))
	}
}

func combineIntegers[T integer](op Op, dst, a, b []byte) {
	results, x, y := elements[T](dst), elements[T](a), elements[T](b)
	for i := range results {
		results[i] = apply(op, x[i], y[i])
	}
}

func combineFloats[T float](op Op, dst, a, b []byte, nan T) {
	results, x, y := elements[T](dst), elements[T](a), elements[T](b)
	for i := range results {
		result := apply(op, x[i], y[i])
		// Which NaN comes out depends on the CPU and on the operands' order.
		if result != result { //nolint:gocritic // math.IsNaN would convert every float32
			result = nan
		}
		results[i] = result
	}
}

func combineHalves(op Op, dst, a, b []byte, widen func(uint16) float32, narrow func(float32) uint16) {
	results, x, y := elements[uint16](dst), elements[uint16](a), elements[uint16](b)
	for i := range results {
		results[i] = narrow(apply(op, widen(x[i]), widen(y[i])))
	}
}

// apply relies on the language's min and max, which pass NaN on and order the zeros.
func apply[T integer | float](op Op, x, y T) T {
	switch op {
	case Sum:
		return x + y
	case Product:
		return x * y
	case Min:
		return min(x, y)
	default:
		return max(x, y)
	}
}

// elements views bytes as numbers. They may be misaligned, which amd64 and arm64 allow.
func elements[T integer | float](bytes []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(bytes))), len(bytes)/int(unsafe.Sizeof(T(0))))
}

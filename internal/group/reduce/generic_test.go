package reduce

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/big"
	"slices"
	"sort"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func eachReduction(t *testing.T, test func(*testing.T, Type, Op)) {
	for typ := Int8; typ.Valid(); typ++ {
		for op := Sum; op.Valid(); op++ {
			t.Run(typ.String()+"/"+op.String(), func(t *testing.T) { test(t, typ, op) })
		}
	}
}

func encode(typ Type, bits uint64) []byte {
	return binary.LittleEndian.AppendUint64(nil, bits)[:typ.Size()]
}

func decode(element []byte) uint64 {
	var wide [8]byte
	copy(wide[:], element)
	return binary.LittleEndian.Uint64(wide[:])
}

// edges returns the bit patterns at which arithmetic has its special cases, with both signs.
func edges(typ Type) (patterns []uint64) {
	sign := uint64(1) << (8*typ.Size() - 1)
	patterns = []uint64{0, 1, 2, 3, sign - 1, 1<<(4*typ.Size()) - 1, 1 << (4 * typ.Size())}
	if fractionBits, ok := map[Type]int{Float16: 10, BFloat16: 7, Float32: 23, Float64: 52}[typ]; ok {
		normal := uint64(1) << fractionBits
		one, infinity := sign/2-normal, sign-normal
		halfULP := one - uint64(fractionBits+1)*normal // of one, so that sums tie
		patterns = append(patterns, normal-1, normal, halfULP, one-normal, one, one+1, one+normal/2,
			infinity-1, infinity, infinity+1, infinity+normal/2)
	}
	for _, pattern := range patterns {
		patterns = append(patterns, pattern^sign)
	}
	return patterns
}

// operands returns every pair of edges, then noise.
func operands(typ Type, noise int) (a, b []byte) {
	for _, x := range edges(typ) {
		for _, y := range edges(typ) {
			a, b = append(a, encode(typ, x)...), append(b, encode(typ, y)...)
		}
	}
	return slices.Concat(a, Noise(1, noise)), slices.Concat(b, Noise(2, noise))
}

func expectedInteger(typ Type, op Op, a, b uint64) uint64 {
	value := func(bits uint64) *big.Int {
		if unused := 64 - 8*typ.Size(); typ <= Int64 {
			return big.NewInt(int64(bits) << unused >> unused)
		}
		return new(big.Int).SetUint64(bits)
	}
	x, y := value(a), value(b)
	switch {
	case op == Sum:
		x.Add(x, y)
	case op == Product:
		x.Mul(x, y)
	case (op == Min) == (x.Cmp(y) > 0):
		x = y
	}
	return x.And(x, new(big.Int).SetUint64(math.MaxUint64)).Uint64()
}

// exact returns the unrounded result, or nil for NaN.
func exact(op Op, a, b float64) (result *big.Float) {
	defer func() {
		if cause := recover(); cause != nil {
			_ = cause.(big.ErrNaN)
		}
	}()
	x, y := big.NewFloat(a).SetPrec(2200), big.NewFloat(b) // enough for the sum of any two float64s
	switch {
	case op == Sum:
		return x.Add(x, y)
	case op == Product:
		return x.Mul(x, y)
	case (op == Min) == (x.Cmp(y) > 0 || x.Cmp(y) == 0 && y.Signbit()):
		return y
	}
	return x
}

// nearest rounds by searching, so that it shares nothing with the conversions.
func (f format) nearest(value *big.Float) uint16 {
	magnitude := new(big.Float).Abs(value)
	half := uint16(sort.Search(int(f.infinity), func(i int) bool {
		order := magnitude.Cmp(big.NewFloat((f.magnitude(uint16(i)) + f.magnitude(uint16(i+1))) / 2))
		return order < 0 || order == 0 && i%2 == 0
	}))
	if value.Signbit() {
		half |= 0x8000
	}
	return half
}

func expected(typ Type, op Op, a, b uint64) uint64 {
	switch typ {
	case Float16, BFloat16:
		f := map[Type]format{Float16: float16, BFloat16: bfloat16}[typ]
		if result := exact(op, f.value(uint16(a)), f.value(uint16(b))); result != nil {
			return uint64(f.nearest(result))
		}
		return uint64(f.nan)
	case Float32:
		x, y := math.Float32frombits(uint32(a)), math.Float32frombits(uint32(b))
		if result := exact(op, float64(x), float64(y)); result != nil {
			rounded, _ := result.Float32()
			return uint64(math.Float32bits(rounded))
		}
		return 0x7fc0_0000
	case Float64:
		if result := exact(op, math.Float64frombits(a), math.Float64frombits(b)); result != nil {
			rounded, _ := result.Float64()
			return math.Float64bits(rounded)
		}
		return 0x7ff8_0000_0000_0000
	}
	return expectedInteger(typ, op, a, b)
}

func TestTheGenericVersionAgreesWithExactArithmetic(t *testing.T) {
	eachReduction(t, func(t *testing.T, typ Type, op Op) {
		size := typ.Size()
		a, b := operands(typ, 2000*size)
		dst := make([]byte, len(a))
		combineGeneric(typ, op, dst, a, b)
		for i := 0; i < len(dst); i += size {
			x, y, got := decode(a[i:i+size]), decode(b[i:i+size]), dst[i:i+size]
			if want := encode(typ, expected(typ, op, x, y)); !bytes.Equal(got, want) {
				t.Fatalf("%#x and %#x give %#x, want %#x", x, y, decode(got), decode(want))
			}
		}
	})
}

package reduce

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// wantGeneric checks Combine against the generic version, with the operands in
// both orders.
func wantGeneric(t *testing.T, typ Type, op Op, a, b []byte) {
	t.Helper()
	want := make([]byte, len(a))
	combineGeneric(typ, op, want, a, b)
	for _, pair := range [][2][]byte{{a, b}, {b, a}} {
		got := Filled(0xa5, len(a))
		Combine(typ, op, got, pair[0], pair[1])
		WantBytes(t, got, want)
	}
}

func TestTheKernelsAgreeWithTheGenericVersion(t *testing.T) {
	eachReduction(t, func(t *testing.T, typ Type, op Op) {
		a, b := operands(typ, 256<<10+104) // more than one call to a kernel
		wantGeneric(t, typ, op, a, b)
	})
}

func TestEveryHalfAgreesWithTheGenericVersion(t *testing.T) {
	var every []byte
	for half := range uint64(1 << 16) {
		every = append(every, encode(Float16, half)...)
	}
	for _, typ := range []Type{Float16, BFloat16} {
		for op := Sum; op.Valid(); op++ {
			// Neighbours' sums are ties, and the further ones shift the fractions against each other.
			for _, shift := range []int{2, 602, 5000, len(every)/2 + 2} {
				wantGeneric(t, typ, op, every, slices.Concat(every[shift:], every[:shift]))
			}
		}
	}
}

func TestAnyLengthAlignmentAndAliasing(t *testing.T) {
	const room = 320
	noise := Noise(3, 3*room)
	eachReduction(t, func(t *testing.T, typ Type, op Op) {
		for n := 0; n <= 232; n += typ.Size() {
			count := n / typ.Size()
			a, b, apart := count%33, room+count*5%37, 2*room+count*3%41
			for _, at := range [][3]int{{apart, a, b}, {a, a, b}, {b, a, b}, {a, a, a}} {
				got, want := bytes.Clone(noise), bytes.Clone(noise)
				Combine(typ, op, got[at[0]:][:n], got[at[1]:][:n], got[at[2]:][:n])
				combineGeneric(typ, op, want[at[0]:][:n], noise[at[1]:][:n], noise[at[2]:][:n])
				if !bytes.Equal(got, want) {
					t.Fatalf("%d bytes, with dst, a and b at %v", n, at)
				}
			}
		}
	})
}

func TestCombineDoesNotAllocate(t *testing.T) {
	eachReduction(t, func(t *testing.T, typ Type, op Op) {
		allocations := testing.AllocsPerRun(10, func() {
			var dst, a, b [104]byte // these would be allocated if they escaped
			Combine(typ, op, dst[:], a[:], b[:])
		})
		if allocations != 0 {
			t.Errorf("%v allocations", allocations)
		}
	})
}

func TestCombineRefusesBadArguments(t *testing.T) {
	for _, c := range []struct {
		typ       Type
		op        Op
		dst, a, b int
	}{
		{0, Sum, 64, 64, 64},
		{Float64 + 1, Sum, 64, 64, 64},
		{Int8, 0, 64, 64, 64},
		{Int8, Max + 1, 64, 64, 64},
		{Int8, Sum, 64, 32, 64},
		{Int8, Sum, 64, 64, 32},
		{Int8, Sum, 32, 64, 64},
		{Int32, Sum, 66, 66, 66},
	} {
		func() {
			defer func() {
				if message, _ := recover().(string); !strings.HasPrefix(message, "reduce: ") {
					t.Errorf("%v is not refused", c)
				}
			}()
			Combine(c.typ, c.op, make([]byte, c.dst), make([]byte, c.a), make([]byte, c.b))
		}()
	}
}

func TestNamesAndSizes(t *testing.T) {
	var got []string
	for typ := range Float64 + 2 {
		got = append(got, fmt.Sprintf("%v:%d", typ, typ.Size()))
	}
	for op := range Max + 2 {
		got = append(got, op.String())
	}
	want := strings.Fields(`Type(0):0 int8:1 int16:2 int32:4 int64:8 uint8:1 uint16:2 uint32:4 uint64:8
		float16:2 bfloat16:2 float32:4 float64:8 Type(13):0 Op(0) sum product min max Op(5)`)
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

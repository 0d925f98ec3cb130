// Package reduce combines arrays of numbers element by element, for collectives.
//
// Ranks on different CPUs must agree, so a result is the same bit for bit on every machine, and
// whichever operand comes first:
//
//   - Integers wrap.
//   - Every NaN result is the type's positive quiet NaN without a payload.
//   - Min and Max give NaN if either operand is NaN, and take -0 to be less than +0.
//   - Subnormal numbers are kept.
//   - The 16-bit floats are computed in float32, then rounded once, to nearest even.
package reduce

import "fmt"

// Combine sets dst[i] = a[i] op b[i], for elements in the machine's byte order. The slices may have
// any alignment. dst may be exactly a or b, but must not overlap them otherwise. It does not allocate.
//
// It panics unless t and op are valid and the lengths are one multiple of t.Size().
func Combine(t Type, op Op, dst, a, b []byte) {
	if !t.Valid() || !op.Valid() || len(a) != len(dst) || len(b) != len(dst) || len(dst)%t.Size() != 0 {
		panic(fmt.Sprintf("reduce: no %v of %v from %d and %d bytes into %d", op, t, len(a), len(b), len(dst)))
	}
	if done := combineVectors(t, op, dst, a, b); done < len(dst) {
		combineGeneric(t, op, dst[done:], a[done:], b[done:])
	}
}

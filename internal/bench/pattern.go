package bench

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"
)

// Golden is 2^64 over the golden ratio. It is odd, so multiplying by it loses nothing.
const Golden = 0x9e3779b97f4a7c15

// A Pattern is one filling of a source. Every aligned word of every pattern is
// different, so a block that is misplaced, or left over from an earlier
// iteration, is noticed.
type Pattern uint64

// Fill writes the bytes that belong at offset off of the source's pool.
func (pat Pattern) Fill(buf []byte, off int) {
	word := (uint64(pat)<<40 + uint64(pat) + uint64(off/8)) * Golden
	var part [8]byte
	if skip := off % 8; skip > 0 {
		binary.LittleEndian.PutUint64(part[:], word)
		buf, word = buf[copy(buf, part[skip:]):], word+Golden
	}
	for ; len(buf) >= 8; buf, word = buf[8:], word+Golden {
		binary.LittleEndian.PutUint64(buf, word)
	}
	binary.LittleEndian.PutUint64(part[:], word)
	copy(buf, part[:])
}

// Matches reports whether buf holds what Fill would write.
func (pat Pattern) Matches(buf []byte, off int) bool {
	var scratch [1 << 10]byte
	for part := range slices.Chunk(buf, len(scratch)) {
		want := scratch[:len(part)]
		pat.Fill(want, off)
		if !bytes.Equal(part, want) {
			return false
		}
		off += len(part)
	}
	return true
}

// Shuffle maps 0 to n-1 onto the same numbers in an order that the seed picks, with no table. Each step
// is a bijection on the next power of two, and results past n are mapped again.
func Shuffle(i, n int, seed uint64) int {
	width := bits.Len(uint(n - 1))
	mask, x := uint64(1)<<width-1, uint64(i)
	for {
		key := seed
		for range 3 {
			key = (key + 1) * Golden
			x = (x + key>>32) * Golden & mask
			x ^= x >> (width/2 + 1)
		}
		if x < uint64(n) {
			return int(x)
		}
	}
}

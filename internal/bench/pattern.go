package bench

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
)

// golden is 2^64 over the golden ratio. It is odd, so multiplying by it loses nothing.
const golden = 0x9e3779b97f4a7c15

// A Pattern is one filling of a source. Every aligned word of every pattern is
// different, so a block that is misplaced, or left over from an earlier
// iteration, is noticed.
type Pattern uint64

// pattern gives each flow its own, so that a block in another flow's pool is
// noticed too.
func (p plan) pattern(pat Pattern) Pattern { return pat*Pattern(p.Flows) + Pattern(p.Flow) }

// Fill writes the bytes that belong at offset off of the source's pool.
func (pat Pattern) Fill(buf []byte, off int) {
	word := (uint64(pat)<<40 + uint64(pat) + uint64(off/8)) * golden
	var part [8]byte
	if skip := off % 8; skip > 0 {
		binary.LittleEndian.PutUint64(part[:], word)
		buf, word = buf[copy(buf, part[skip:]):], word+golden
	}
	for ; len(buf) >= 8; buf, word = buf[8:], word+golden {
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

func (p plan) errMismatch(m move) error {
	return fmt.Errorf("verification failed: block %d of request %d, at offset %d of the destination, does not hold the source's bytes from offset %d",
		m.index, m.request, m.to*p.Shape.Block, m.from*p.Shape.Block)
}

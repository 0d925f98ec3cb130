package bench

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
)

// golden is 2^64 over the golden ratio. It is odd, so multiplying by it loses nothing.
const golden = 0x9e3779b97f4a7c15

// An edition is one filling of the source. Every aligned word of every edition is different, so a
// block that lands in the wrong place, or is left over from an earlier iteration, shows.
type edition uint64

// of gives each flow an edition of its own, so that a block which lands in another's pool shows too.
func (e edition) of(p plan) edition { return e*edition(p.Flows) + edition(p.Flow) }

// fill writes the bytes that belong at offset off of the source's pool.
func (e edition) fill(buf []byte, off int) {
	word := (uint64(e)<<40 + uint64(e) + uint64(off/8)) * golden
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

// matches reports whether buf holds what fill would write.
func (e edition) matches(buf []byte, off int) bool {
	var scratch [1 << 10]byte
	for part := range slices.Chunk(buf, len(scratch)) {
		want := scratch[:len(part)]
		e.fill(want, off)
		if !bytes.Equal(part, want) {
			return false
		}
		off += len(part)
	}
	return true
}

func (p plan) missed(m move) error {
	return fmt.Errorf("verification failed: block %d of request %d, at offset %d of the destination, does not hold the source's bytes from offset %d",
		m.index, m.request, m.to*p.Shape.Block, m.from*p.Shape.Block)
}

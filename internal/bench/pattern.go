package bench

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

// golden is 2^64 over the golden ratio. It is odd, so multiplying by it loses nothing.
const golden = 0x9e3779b97f4a7c15

// An edition is one filling of the source. Every aligned word of every edition is different, so a
// block that lands in the wrong place, or is left over from an earlier iteration, shows.
type edition uint64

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

// fillBlocks writes only the blocks that the plan reads.
func (e edition) fillBlocks(pool []byte, p plan) {
	for request := range p.Distinct {
		for _, block := range p.blocks(source, request) {
			e.fill(pool[block*p.Shape.Block:][:p.Shape.Block], block*p.Shape.Block)
		}
	}
}

// verify checks every byte that the plan writes to the destination's pool.
func (e edition) verify(pool []byte, p plan) error {
	size := p.Shape.Block
	scratch := make([]byte, min(size, 32<<10))
	for request := range p.Distinct {
		from := p.blocks(source, request)
		for i, block := range p.blocks(destination, request) {
			for done := 0; done < size; done += len(scratch) {
				want := scratch[:min(len(scratch), size-done)]
				e.fill(want, from[i]*size+done)
				if !bytes.Equal(pool[block*size+done:][:len(want)], want) {
					return fmt.Errorf("verification failed: block %d of request %d, at offset %d of the destination, does not hold the source's bytes from offset %d",
						i, request, block*size, from[i]*size)
				}
			}
		}
	}
	return nil
}

package main

import (
	"bytes"
	"math/rand/v2"
	"time"
)

const (
	sizeBits = 22
	maxSize  = 1<<sizeBits - 1
	keys     = 1 << 20

	// Content never has the top bit set, so one byte of either of these is
	// noticed.
	poison = 0xDB // in memory that Ferry must not touch
	blank  = 0xB1 // in a share that waits for a write
)

var (
	poisons = bytes.Repeat([]byte{poison}, maxSize+1)
	blanks  = bytes.Repeat([]byte{blank}, maxSize)
	noise   = makeNoise()
)

// makeNoise gives the same bytes in every process.
func makeNoise() []byte {
	made := make([]byte, keys+maxSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(made)
	for i := range made {
		made[i] &= 0x7F
	}
	return made
}

// content depends on both the key and the position. The key may be one more than randomKey's.
func content(key, size int) []byte { return noise[key:][:size] }

func randomKey() int { return rand.N(keys) }

// anySize covers every order of magnitude, and favours those that take several
// chunks.
func anySize() int {
	if oneIn(8) {
		return 1 + rand.N(maxSize)
	}
	return spread(sizeBits)
}

// modestSize leaves the processors to the faults. It takes several chunks only now and then.
func modestSize() int {
	if oneIn(64) {
		return 1 + rand.N(maxSize/2)
	}
	return spread(17)
}

// moment is a time that often ends in the middle of a transfer, however fast the machine.
func moment() time.Duration { return time.Duration(spread(12)) * 64 * time.Microsecond }

// spread returns a positive number of up to that many bits, with each length as likely as the next.
func spread(bits int) int {
	least := 1 << rand.N(bits)
	return least + rand.N(least)
}

func oneIn(n int) bool { return rand.N(n) == 0 }

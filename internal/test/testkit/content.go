package testkit

import (
	"crypto/subtle"
	"math/rand/v2"
)

// noisePeriod is a prime, so that no block size or stride lines up with it.
const noisePeriod = 65_537

// Noise returns bytes that depend on the seed and on their position.
func Noise(seed byte, size int) []byte {
	period := make([]byte, min(size, noisePeriod))
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(period)
	return repeated(period, size)
}

// Filled returns size bytes of one value.
func Filled(value byte, size int) []byte { return repeated([]byte{value}, size) }

// Clone is bytes.Clone, for large content that no other goroutine writes.
func Clone(content []byte) []byte { return repeated(content, len(content)) }

// repeated fills new memory, in which the race detector would take long to find nothing. It watches every copy,
// even under go:norace, but not an XOR with zeros.
func repeated(period []byte, size int) []byte {
	content := make([]byte, size)
	for at := 0; at < size; {
		from := period[at%len(period):]
		if at >= len(period) {
			from = content[at%len(period) : at]
		}
		at += subtle.XORBytes(content[at:], from[:min(len(from), size-at)], zeros[:])
	}
	return content
}

var zeros [64 << 10]byte

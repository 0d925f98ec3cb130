// Package digest tells whether bytes have changed, at the speed of memory and with a proven bound on errors.
//
// A digest is a universal hash under a random key. Two different inputs of one length, n blocks of 16 bytes, have the same digest with a
// chance of at most (n+2)/2^128, unless they were chosen by one who knows the key or a digest.
//
// The hash is GMAC. With AVX2 the input is first shortened by four passes of NH, as in UMAC (RFC 4418), each of which collides with a
// chance of at most 2^-32.
package digest

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"math/rand/v2"
	"slices"
)

// NH turns each block into one sum for each pass.
const (
	blockSize = 4096
	passes    = 4
	sumsSize  = 8 * passes
)

// A Key is safe for concurrent use.
type Key struct {
	gmac cipher.AEAD
	nh   *[passes][blockSize]byte
}

// NewKey returns the key of a seed, which must be random.
func NewKey(seed string) (*Key, error) {
	k, secret := &Key{nh: new([passes][blockSize]byte)}, make([]byte, 16)
	stream := rand.NewChaCha8(sha256.Sum256([]byte(seed)))
	for _, part := range [][]byte{secret, k.nh[0][:], k.nh[1][:], k.nh[2][:], k.nh[3][:]} {
		_, _ = stream.Read(part) // it cannot fail
	}
	block, err := aes.NewCipher(secret)
	if err == nil {
		k.gmac, err = cipher.NewGCM(block)
	}
	return k, err
}

// Size is that of a [Sum].
const Size = 17

// A Sum is a digest, after a byte that says how it was made, since processors differ in that. The zero value says nothing.
type Sum [Size]byte

func localMethod() byte {
	if hasKernel {
		return 2
	}
	return 1
}

// IsLocal reports whether this processor would have made the sum in the same way.
func (s Sum) IsLocal() bool { return s[0] == localMethod() }

// Contradicts reports whether two sums under one key prove that their inputs differ.
func (s Sum) Contradicts(other Sum) bool { return s[0] == other[0] && s != other }

// A Hasher is for one goroutine.
type Hasher struct {
	*Key
	shortened []byte
	nonce     [12]byte // it may repeat, since nothing is authenticated
	sum       Sum
}

// Sum returns the digest of data.
func (h *Hasher) Sum(data []byte) Sum {
	h.sum[0] = localMethod()
	if blocks := len(data) / blockSize; hasKernel && blocks > 0 {
		h.shortened = slices.Grow(h.shortened[:0], blocks*sumsSize+blockSize)[:blocks*sumsSize]
		nh(&h.shortened[0], &data[0], blocks, h.nh)
		data = append(h.shortened, data[blocks*blockSize:]...)
	}
	h.gmac.Seal(h.sum[:1], h.nonce[:], nil, data)
	return h.sum
}

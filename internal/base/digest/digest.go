// Package digest tells whether bytes have changed, at the speed of memory and with a proven bound on errors.
//
// A digest is a universal hash under a random key. While the key and the digests stay secret, two different inputs of one length, n blocks
// of 16 bytes, have the same digest with a chance of at most (n+2)/2^128, whatever their bytes. Digests mean nothing to another process.
//
// The hash is GMAC. With AVX2 the input is first shortened by four passes of NH, as in UMAC (RFC 4418), each of which collides with a
// chance of at most 2^-32.
package digest

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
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

// NewKey returns a random key.
func NewKey() (*Key, error) {
	k, secret := &Key{nh: new([passes][blockSize]byte)}, make([]byte, 16)
	for pass := range k.nh {
		rand.Read(k.nh[pass][:])
	}
	rand.Read(secret)
	block, err := aes.NewCipher(secret)
	if err == nil {
		k.gmac, err = cipher.NewGCM(block)
	}
	return k, err
}

// A Hasher is for one goroutine.
type Hasher struct {
	*Key
	shortened []byte
	nonce     [12]byte // it may repeat, since nobody sees the digests
	sum       [16]byte
}

// Sum returns the digest of data.
func (h *Hasher) Sum(data []byte) [16]byte {
	if blocks := len(data) / blockSize; hasKernel && blocks > 0 {
		h.shortened = slices.Grow(h.shortened[:0], blocks*sumsSize+blockSize)[:blocks*sumsSize]
		nh(&h.shortened[0], &data[0], blocks, h.nh)
		data = append(h.shortened, data[blocks*blockSize:]...)
	}
	h.gmac.Seal(h.sum[:0], h.nonce[:], nil, data)
	return h.sum
}

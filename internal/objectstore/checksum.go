package objectstore

import (
	"bytes"
	"crypto/md5"
	"fmt"
	"hash"
	"hash/crc32"
)

// An Algorithm is a kind of checksum.
type Algorithm struct {
	Name string
	New  func() hash.Hash
	Poly uint64 // of a CRC, with its bits reversed
}

// The checksums that uploads have.
var (
	CRC32 = &Algorithm{"CRC32", func() hash.Hash { return crc32.NewIEEE() }, crc32.IEEE}
	MD5   = &Algorithm{"MD5", md5.New, 0}
)

// A Digest is the checksum of Size bytes.
type Digest struct {
	Size int64
	Sum  []byte
}

// Join returns the CRC of adjoining ranges from the CRC of each. Appending n bytes multiplies a CRC by x^8n.
func (a *Algorithm) Join(ranges []Digest) []byte {
	if len(ranges) == 1 { // which any algorithm can do
		return ranges[0].Sum
	}
	width := a.New().Size()
	one := uint64(1) << (8*width - 1)
	multiply := func(p, q uint64) (product uint64) {
		for bit := one; bit != 0; bit >>= 1 {
			if p&bit != 0 {
				product ^= q
			}
			q = q>>1 ^ q&1*a.Poly
		}
		return product
	}
	var crc uint64
	for _, r := range ranges {
		for n, power := r.Size, one>>8; n > 0; n, power = n>>1, multiply(power, power) {
			if n&1 != 0 {
				crc = multiply(crc, power)
			}
		}
		for i, b := range r.Sum {
			crc ^= uint64(b) << (8 * (width - 1 - i))
		}
	}
	sum := make([]byte, width)
	for i := range sum {
		sum[i] = byte(crc >> (8 * (width - 1 - i)))
	}
	return sum
}

// A Checksum is one that the store has given.
type Checksum struct {
	*Algorithm
	Sum []byte
	// Composite says that it is the checksum of the checksums of an upload's parts. Parts is how many there
	// were, if the store has said.
	Composite bool
	Parts     int
	// Advice is what to do if the checksum may be wrong, and not the bytes.
	Advice string
}

func (c *Checksum) compare(sum []byte) error {
	if bytes.Equal(sum, c.Sum) {
		return nil
	}
	err := fmt.Errorf("the checksum did not match: the store's %s is %x, and that of the bytes that arrived is %x", c.Name, c.Sum, sum)
	if c.Advice != "" {
		err = fmt.Errorf("%w; %s", err, c.Advice)
	}
	return err
}

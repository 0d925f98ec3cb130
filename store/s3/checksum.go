package s3

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"hash"
	"hash/crc32"
	"hash/crc64"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/driver/s3error"
)

// An algorithm is one of S3's kinds of checksum.
type algorithm struct {
	name string // as in the header x-amz-checksum-NAME
	new  func() hash.Hash
	poly uint64 // of a CRC, with its bits reversed
}

const nvmePoly = 0x9a6c9329ac4bc9b5

var (
	nvmeTable = sync.OnceValue(func() *crc64.Table { return crc64.MakeTable(nvmePoly) })

	algorithmCRC32 = &algorithm{"CRC32", func() hash.Hash { return crc32.NewIEEE() }, crc32.IEEE}
	algorithmMD5   = &algorithm{"MD5", md5.New, 0}
	algorithms     = []*algorithm{ // the cheapest first
		algorithmCRC32,
		{"CRC32C", func() hash.Hash { return crc32.New(crc32.MakeTable(crc32.Castagnoli)) }, crc32.Castagnoli},
		{"CRC64NVME", func() hash.Hash { return crc64.New(nvmeTable()) }, nvmePoly},
		{"SHA256", sha256.New, 0},
		{"SHA1", sha1.New, 0},
		{"SHA512", sha512.New, 0},
		algorithmMD5,
	}
)

// A digest is the checksum of size bytes.
type digest struct {
	size int64
	sum  []byte
}

// join returns the CRC of adjoining ranges from the CRC of each. Appending n bytes multiplies a CRC by x^8n.
func (a *algorithm) join(ranges []digest) []byte {
	if len(ranges) == 1 { // which any algorithm can do
		return ranges[0].sum
	}
	width := a.new().Size()
	one := uint64(1) << (8*width - 1)
	multiply := func(p, q uint64) (product uint64) {
		for bit := one; bit != 0; bit >>= 1 {
			if p&bit != 0 {
				product ^= q
			}
			q = q>>1 ^ q&1*a.poly
		}
		return product
	}
	var crc uint64
	for _, r := range ranges {
		for n, power := r.size, one>>8; n > 0; n, power = n>>1, multiply(power, power) {
			if n&1 != 0 {
				crc = multiply(crc, power)
			}
		}
		for i, b := range r.sum {
			crc ^= uint64(b) << (8 * (width - 1 - i))
		}
	}
	sum := make([]byte, width)
	for i := range sum {
		sum[i] = byte(crc >> (8 * (width - 1 - i)))
	}
	return sum
}

// A checksum is one that the store has given.
type checksum struct {
	*algorithm
	sum []byte
	// composite says that it is the checksum of the checksums of an upload's parts. Parts is how many there
	// were, if the store has said.
	composite bool
	parts     int
}

// headerChecksum returns the x-amz-checksum of a response, or nil.
func headerChecksum(header http.Header) *checksum {
	for _, a := range algorithms {
		value, _, counted := strings.Cut(header.Get("X-Amz-Checksum-"+a.name), "-")
		sum, err := base64.StdEncoding.DecodeString(value)
		if value == "" || err != nil || len(sum) != a.new().Size() {
			continue
		}
		// Amazon has been seen to leave out the count of parts, which the ETag has too.
		_, parts := splitETag(header)
		whole := a.poly == nvmePoly || header.Get("X-Amz-Checksum-Type") == "FULL_OBJECT"
		return &checksum{a, sum, counted || (parts > 0 && !whole), parts}
	}
	return nil
}

// objectChecksum returns the best checksum in a response about a whole object, or nil. An ETag that looks like an
// MD5 is one, but for objects that are encrypted with KMS or the user's key, and in directory buckets.
func (b *Bucket) objectChecksum(header http.Header) *checksum {
	if c := headerChecksum(header); c != nil {
		return c
	}
	value, parts := splitETag(header)
	sum, err := hex.DecodeString(value)
	if err != nil || len(sum) != md5.Size || b.isDirectoryBucket() ||
		strings.HasPrefix(header.Get("X-Amz-Server-Side-Encryption"), "aws:") ||
		header.Get("X-Amz-Server-Side-Encryption-Customer-Algorithm") != "" {
		return nil
	}
	return &checksum{algorithmMD5, sum, parts > 0, parts}
}

// splitETag takes the count of parts off the ETag of a multipart upload.
func splitETag(header http.Header) (value string, parts int) {
	etag := bare(new(header.Get("ETag")))
	value, count, _ := strings.Cut(etag, "-")
	if parts, err := strconv.Atoi(count); err == nil && parts > 0 {
		return value, parts
	}
	return etag, 0
}

// isDirectoryBucket recognises S3 Express, which knows nothing of MD5.
func (b *Bucket) isDirectoryBucket() bool {
	return strings.HasSuffix(b.name, "--x-s3") || strings.HasSuffix(b.name, "--xa-s3")
}

// An optionalFeature is a use of the x-amz-checksum headers, which some stores refuse.
type optionalFeature struct{ refused atomic.Bool }

// try calls do with the feature, and again without if the store may have refused it. If that works, later
// calls go without from the start.
func (e *optionalFeature) try(do func(with bool) error) error {
	if !e.refused.Load() {
		if err := do(true); !s3error.IsUnsupported(err) {
			return err
		}
	}
	err := do(false)
	if err == nil {
		e.refused.Store(true)
	}
	return err
}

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
	"github.com/ferry-xfer/ferry/internal/objectstore"
)

const nvmePoly = 0x9a6c9329ac4bc9b5

var (
	nvmeTable = sync.OnceValue(func() *crc64.Table { return crc64.MakeTable(nvmePoly) })

	// algorithms are named as in the header x-amz-checksum-NAME, the cheapest first.
	algorithms = []*objectstore.Algorithm{
		objectstore.CRC32,
		{Name: "CRC32C", New: func() hash.Hash { return crc32.New(crc32.MakeTable(crc32.Castagnoli)) }, Poly: crc32.Castagnoli},
		{Name: "CRC64NVME", New: func() hash.Hash { return crc64.New(nvmeTable()) }, Poly: nvmePoly},
		{Name: "SHA256", New: sha256.New},
		{Name: "SHA1", New: sha1.New},
		{Name: "SHA512", New: sha512.New},
		objectstore.MD5,
	}
)

// headerChecksum returns the x-amz-checksum of a response, or nil.
func headerChecksum(header http.Header) *objectstore.Checksum {
	for _, a := range algorithms {
		value, _, counted := strings.Cut(header.Get("X-Amz-Checksum-"+a.Name), "-")
		sum, err := base64.StdEncoding.DecodeString(value)
		if value == "" || err != nil || len(sum) != a.New().Size() {
			continue
		}
		// Amazon has been seen to leave out the count of parts, which the ETag has too.
		_, parts := splitETag(header)
		whole := a.Poly == nvmePoly || header.Get("X-Amz-Checksum-Type") == "FULL_OBJECT"
		return &objectstore.Checksum{Algorithm: a, Sum: sum, Composite: counted || (parts > 0 && !whole), Parts: parts}
	}
	return nil
}

// objectChecksum returns the best checksum in a response about a whole object, or nil. An ETag that looks like an
// MD5 is one, but for objects that are encrypted with KMS or the user's key, and in directory buckets.
func (b *Bucket) objectChecksum(header http.Header) *objectstore.Checksum {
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
	return &objectstore.Checksum{
		Algorithm: objectstore.MD5, Sum: sum, Composite: parts > 0, Parts: parts,
		Advice: "for a store whose ETags only look like MD5s, set AWS_RESPONSE_CHECKSUM_VALIDATION=when_required",
	}
}

// splitETag takes the count of parts off the ETag of a multipart upload.
func splitETag(header http.Header) (value string, parts int) {
	etag := objectstore.Bare(new(header.Get("ETag")))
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

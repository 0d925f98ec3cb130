package s3

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/driver/s3error"
	"github.com/ferry-xfer/ferry/store"
)

// This file checks downloads. The SDK checks only a whole object that one GET returns without a break.

// withChecksums makes a GET or a HEAD that asks for the object's checksum, and keeps the SDK from checking it.
func (b *Bucket) withChecksums(request func(option func(*sdk.Options)) error) error {
	return b.checksumMode.try(func(with bool) error {
		return request(func(o *sdk.Options) {
			o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
			if with && b.checksumsDown {
				o.APIOptions = append(o.APIOptions, smithyhttp.SetHeaderValue("X-Amz-Checksum-Mode", "ENABLED"))
			}
		})
	})
}

func headerOf(metadata middleware.Metadata) http.Header {
	return awsmiddleware.GetRawResponse(metadata).(*smithyhttp.Response).Header
}

func (c *checksum) compare(sum []byte) error {
	if bytes.Equal(sum, c.sum) {
		return nil
	}
	err := fmt.Errorf("the checksum did not match: the store's %s is %x, and that of the bytes that arrived is %x", c.name, c.sum, sum)
	if c.algorithm == algorithmMD5 {
		err = fmt.Errorf("%w; for a store whose ETags only look like MD5s, set AWS_RESPONSE_CHECKSUM_VALIDATION=when_required", err)
	}
	return err
}

// A verifier hashes a stream. It reports a digest at the end, and at each multiple of partSize in the object.
type verifier struct {
	hash           hash.Hash
	from, off, end int64 // the hash is of the bytes from from to off
	partSize       int64
	report         func(off int64, d digest) error
}

func (s *stream) addVerifier(a *algorithm, partSize int64, report func(int64, digest) error) {
	s.verifiers = append(s.verifiers, &verifier{a.new(), s.off, s.off, s.off + s.left, partSize, report})
}

func (v *verifier) take(p []byte) error {
	for len(p) > 0 {
		stop := min(v.end, v.from-v.from%v.partSize+v.partSize)
		n := min(int64(len(p)), stop-v.off)
		v.hash.Write(p[:n])
		p, v.off = p[n:], v.off+n
		if v.off < stop {
			break
		}
		if err := v.report(v.from, digest{stop - v.from, v.hash.Sum(nil)}); err != nil {
			return err
		}
		v.hash.Reset()
		v.from = stop
	}
	return nil
}

// addVerifiers finds the checksums that the stream's bytes count towards, given its first response.
func (s *stream) addVerifiers(a response) error {
	o, header := s.object, headerOf(a.ResultMetadata)
	if a.total == s.left || (a.total == unknown && a.ContentRange == nil) {
		switch c := o.bucket.objectChecksum(header); {
		case c != nil && !c.composite:
			s.verifyAlone(c, a)
		case c != nil || (a.ContentRange != nil && a.total > minPart):
			return s.verifyWithOthers()
		}
		s.inOneGet.Store(true)
		return nil
	}
	if a.total != unknown && a.total <= minPart { // some bytes of a small object are not worth a HEAD
		return nil
	}

	// Amazon gives the checksum of a range that is one part. Other stores repeat the object's with any range.
	if c := headerChecksum(header); c != nil && a.length == s.left {
		whole, err := o.summarize(s.ctx, s.version)
		if err != nil {
			return err
		}
		if whole.checksum != nil && !bytes.Equal(whole.sum, c.sum) {
			s.verifyAlone(c, a)
		}
	}
	if inTransfer := store.Snapshot(s.ctx, o, (*readState)(nil)) != nil; inTransfer {
		return s.verifyWithOthers()
	}
	return nil
}

// verifyAlone has the stream checked against a checksum of just its bytes.
func (s *stream) verifyAlone(c *checksum, a response) {
	s.addVerifier(c.algorithm, s.off+s.left, func(_ int64, d digest) error {
		if a.length == unknown {
			if more, _ := io.ReadFull(s.body, make([]byte, 1)); more > 0 { // it was not the whole object after all
				return nil
			}
		}
		return c.compare(d.sum)
	})
}

// verifyWithOthers has the stream checked together with the others of its transfer, if they read the whole object.
func (s *stream) verifyWithOthers() error {
	o := s.object
	whole, err := o.summarize(s.ctx, s.version)
	if err != nil || !whole.isUsable() {
		return err
	}
	// Only a CRC can be joined from those of its pieces. Any other needs each part to lie within one stream.
	if end := s.off + s.left; whole.poly == 0 && (s.off%whole.partSize != 0 || (end%whole.partSize != 0 && end != whole.size)) {
		return nil
	}
	s.addVerifier(whole.algorithm, whole.partSize, func(off int64, d digest) error {
		all, err := s.digests.add(off, d, whole.size)
		if all == nil {
			return err
		}
		return s.compareWhole(whole, all)
	})
	return nil
}

// compareWhole checks the digests that make up an object, none of which spans two parts.
func (s *stream) compareWhole(whole *summary, all []digest) error {
	if !whole.composite {
		return whole.compare(whole.join(all))
	}
	composite, first, size := whole.new(), 0, int64(0)
	for i, d := range all {
		size += d.size
		if size%whole.partSize == 0 || size == whole.size {
			composite.Write(whole.join(all[first : i+1]))
			first = i + 1
		}
	}
	mismatch := whole.compare(composite.Sum(nil))
	for number := 2; mismatch != nil && number < whole.parts; number++ { // it means nothing if the parts differ in size
		if size, err := s.object.sizeOfPart(s.ctx, s.version, number); err != nil || size != whole.partSize {
			return err
		}
	}
	return mismatch
}

// A summary is a version's checksum and sizes, from a HEAD. It is empty if the store will not say.
type summary struct {
	*checksum
	size     int64
	partSize int64 // of all but the last that a composite is made of, or zero if unknown. For any other, size
}

func (s *summary) isUsable() bool { return s.checksum != nil && s.partSize > 0 }

// summarize asks once for each version, since the response to a ranged GET lacks the object's checksum.
func (o *object) summarize(ctx context.Context, v *version) (*summary, error) {
	select {
	case v.summarizing <- struct{}{}:
		defer func() { <-v.summarizing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if v.summary != nil {
		return v.summary, nil
	}
	var out *sdk.HeadObjectOutput
	err := o.bucket.withChecksums(func(option func(*sdk.Options)) (err error) {
		out, err = o.bucket.client.HeadObject(unthrottled(ctx), &sdk.HeadObjectInput{Bucket: &o.bucket.name, Key: &o.key}, option)
		return err
	})
	switch {
	case s3error.StatusOf(err) == http.StatusNotFound: // the GET will say why, and the object may yet be made
		return new(summary), nil
	case isUnavailable(err) || (err == nil && bare(out.ETag) == ""):
		v.summary = new(summary)
		return v.summary, nil
	case err != nil:
		return nil, err
	case !v.has(out.ETag):
		return nil, s3error.ErrReplaced
	}

	size := *out.ContentLength
	s := &summary{o.bucket.objectChecksum(headerOf(out.ResultMetadata)), size, size}
	if s.checksum != nil && s.composite && s.parts != 1 {
		s.partSize, err = o.sizeOfPart(ctx, v, 1)
		if err != nil {
			return nil, err
		}
		if s.partSize > 0 && divideUp(size, s.partSize) != int64(s.parts) {
			s.partSize = 0
		}
	}
	v.summary = s
	return s, nil
}

// sizeOfPart returns zero if the store will not say. It makes a GET, since SeaweedFS ignores the number on a HEAD.
func (o *object) sizeOfPart(ctx context.Context, v *version, number int) (int64, error) {
	in := &sdk.GetObjectInput{Bucket: &o.bucket.name, Key: &o.key, PartNumber: new(int32(number))}
	var out *sdk.GetObjectOutput
	err := o.bucket.withChecksums(func(option func(*sdk.Options)) (err error) {
		out, err = o.bucket.client.GetObject(unthrottled(ctx), in, option)
		return err
	})
	if isUnavailable(err) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	_ = out.Body.Close()
	if !v.has(out.ETag) {
		return 0, s3error.ErrReplaced
	}
	return aws.ToInt64(out.ContentLength), nil
}

// isUnavailable reports whether the store will not give a fact about an object. The object can still be read.
func isUnavailable(err error) bool {
	return s3error.StatusOf(err)/100 == 4 || s3error.IsUnsupported(err) || errors.Is(err, s3error.ErrLacking)
}

const (
	// rereadBuffer is large because each read of a copy may be a round trip.
	rereadBuffer      = 4 << 20
	rereadConcurrency = 4
)

var _ store.Verifier = (*object)(nil)

// Verify implements [store.Verifier]. It reads only the ranges that ctx's transfer has not hashed: those that an
// earlier transfer copied, and those whose MD5 or SHA could not be taken from parallel GETs.
func (o *object) Verify(ctx context.Context, copied io.ReaderAt, size int64) error {
	r := store.Snapshot(ctx, o, &readState{version: o.version.Load()})
	if !o.bucket.checksumsDown || r.inOneGet.Load() {
		return nil
	}
	whole, err := o.summarize(ctx, r.version)
	if err != nil || !whole.isUsable() {
		return o.failed(ctx, "read", err)
	}
	if size < whole.size {
		return nil
	}
	gaps := slices.Values(r.digests.gaps(whole.size, whole.partSize))
	return o.failed(ctx, "read", parallel.Each(ctx, rereadConcurrency, gaps, func(ctx context.Context, g gap) error {
		s := &stream{ctx: ctx, object: o, readState: r, off: g.off, left: g.size}
		return s.reread(copied)
	}))
}

func (s *stream) reread(copied io.ReaderAt) error {
	err := s.verifyWithOthers()
	buffer := make([]byte, min(s.left, rereadBuffer))
	for err == nil && s.left > 0 {
		next := buffer[:min(s.left, rereadBuffer)]
		if n, err := copied.ReadAt(next, s.off); n < len(next) {
			return err
		}
		err = s.advance(next)
	}
	return err
}

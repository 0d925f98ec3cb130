package objectstore

import (
	"bytes"
	"context"
	"errors"
	"hash"
	"io"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/store"
)

// This file checks downloads. The SDKs check at most a whole object that one GET returns without a break.

// A verifier hashes a stream. It reports a digest at the end, and at each multiple of partSize in the object.
type verifier struct {
	hash           hash.Hash
	from, off, end int64 // the hash is of the bytes from from to off
	partSize       int64
	report         func(off int64, d Digest) error
}

func (s *stream) addVerifier(a *Algorithm, partSize int64, report func(int64, Digest) error) {
	s.verifiers = append(s.verifiers, &verifier{a.New(), s.off, s.off, s.off + s.left, partSize, report})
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
		if err := v.report(v.from, Digest{stop - v.from, v.hash.Sum(nil)}); err != nil {
			return err
		}
		v.hash.Reset()
		v.from = stop
	}
	return nil
}

// addVerifiers finds the checksums that the stream's bytes count towards, given its first response.
func (s *stream) addVerifiers(a response) error {
	o := s.object
	if a.total == s.left || (a.total == unknown && a.ContentRange == nil) {
		switch c := a.OfObject; {
		case c != nil && !c.Composite:
			s.verifyAlone(c, a)
		case c != nil || (a.ContentRange != nil && a.total > MinPart):
			return s.verifyWithOthers()
		}
		s.inOneGet.Store(true)
		return nil
	}
	if a.total != unknown && a.total <= MinPart { // some bytes of a small object are not worth a HEAD
		return nil
	}

	// Amazon gives the checksum of a range that is one part. Other stores repeat the object's with any range.
	if c := a.OfRange; c != nil && a.length == s.left {
		whole, err := o.summarize(s.ctx, s.version)
		if err != nil {
			return err
		}
		if whole.Checksum != nil && !bytes.Equal(whole.Sum, c.Sum) {
			s.verifyAlone(c, a)
		}
	}
	if inTransfer := store.Snapshot(s.ctx, o, (*readState)(nil)) != nil; inTransfer {
		return s.verifyWithOthers()
	}
	return nil
}

// verifyAlone has the stream checked against a checksum of just its bytes.
func (s *stream) verifyAlone(c *Checksum, a response) {
	s.addVerifier(c.Algorithm, s.off+s.left, func(_ int64, d Digest) error {
		if a.length == unknown {
			if more, _ := io.ReadFull(s.body, make([]byte, 1)); more > 0 { // it was not the whole object after all
				return nil
			}
		}
		return c.compare(d.Sum)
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
	if end := s.off + s.left; whole.Poly == 0 && (s.off%whole.partSize != 0 || (end%whole.partSize != 0 && end != whole.Size)) {
		return nil
	}
	s.addVerifier(whole.Algorithm, whole.partSize, func(off int64, d Digest) error {
		all, err := s.digests.add(off, d, whole.Size)
		if all == nil {
			return err
		}
		return s.compareWhole(whole, all)
	})
	return nil
}

// compareWhole checks the digests that make up an object, none of which spans two parts.
func (s *stream) compareWhole(whole *summary, all []Digest) error {
	if !whole.Composite {
		return whole.compare(whole.Join(all))
	}
	composite, first, size := whole.New(), 0, int64(0)
	for i, d := range all {
		size += d.Size
		if size%whole.partSize == 0 || size == whole.Size {
			composite.Write(whole.Join(all[first : i+1]))
			first = i + 1
		}
	}
	mismatch := whole.compare(composite.Sum(nil))
	for number := 2; mismatch != nil && number < whole.Parts; number++ { // it means nothing if the parts differ in size
		if size, err := whole.SizeOfPart(unthrottled(s.ctx), number); err != nil || size != whole.partSize {
			return err
		}
	}
	return mismatch
}

// A summary is a [Summary] with the size of its parts.
type summary struct {
	Summary
	partSize int64 // of all but the last that a composite is made of, or zero if unknown. For any other, Size
}

func (s *summary) isUsable() bool { return s.Checksum != nil && s.partSize > 0 }

// summarize asks once for each version.
func (o *Object) summarize(ctx context.Context, v *Version) (*summary, error) {
	select {
	case v.summarizing <- struct{}{}:
		defer func() { <-v.summarizing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if v.summary != nil {
		return v.summary, nil
	}
	given, err := o.bucket.service.Summarize(unthrottled(ctx), o.key, v)
	if errors.Is(err, ErrNoObject) { // the GET will say why, and the object may yet be made
		return new(summary), nil
	} else if err != nil {
		return nil, err
	}
	s := &summary{*given, given.Size}
	if s.Checksum != nil && s.Composite && s.Parts != 1 {
		s.partSize, err = s.SizeOfPart(unthrottled(ctx), 1)
		if err != nil {
			return nil, err
		}
		if s.partSize > 0 && DivideUp(s.Size, s.partSize) != int64(s.Parts) {
			s.partSize = 0
		}
	}
	v.summary = s
	return s, nil
}

const (
	// rereadBuffer is large because each read of a copy may be a round trip.
	rereadBuffer      = 4 << 20
	rereadConcurrency = 4
)

var _ store.Verifier = (*Object)(nil)

// Verify implements [store.Verifier]. It reads only the ranges that ctx's transfer has not hashed: those that an
// earlier transfer copied, and those whose MD5 or SHA could not be taken from parallel GETs.
func (o *Object) Verify(ctx context.Context, copied io.ReaderAt, size int64) error {
	r := store.Snapshot(ctx, o, &readState{version: o.version.Load()})
	if !o.bucket.service.ChecksDownloads() || r.inOneGet.Load() {
		return nil
	}
	whole, err := o.summarize(ctx, r.version)
	if err != nil || !whole.isUsable() {
		return o.failed(ctx, "read", err)
	}
	if size < whole.Size {
		return nil
	}
	gaps := slices.Values(r.digests.gaps(whole.Size, whole.partSize))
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

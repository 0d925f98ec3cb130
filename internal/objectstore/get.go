package objectstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/store"
)

// A readState is what the streams of one transfer share.
type readState struct {
	version *Version
	digests digestSet
	// inOneGet says that one response has had the whole object, and was checked if it could be.
	inOneGet atomic.Bool
}

// A stream is a range of an object. An SDK's retries end where the body begins, so a stream asks again
// for the rest of a body that breaks or stalls, by the same rules.
type stream struct {
	ctx    context.Context
	object *Object
	*readState
	off, left int64
	body      io.ReadCloser
	leave     func()
	verifiers []*verifier
}

// Get returns once the response has begun.
func (o *Object) Get(ctx context.Context, off, n int64) (io.ReadCloser, error) {
	ctx, leave, err := o.enter(ctx)
	if err != nil {
		return nil, o.failed(ctx, "read", err)
	}
	s := &stream{ctx: ctx, object: o, off: off, left: n, leave: leave}
	s.readState = store.Snapshot(ctx, o, &readState{version: o.version.Load()})
	if err := s.begin(); err != nil {
		defer leave()
		return nil, o.failed(ctx, "read", err)
	}
	return s, nil
}

// A response is a [Response], with the sizes that check has found in it.
type response struct {
	Response
	length, total int64 // of the body and of the object, or unknown
}

const unknown = -1

func (s *stream) begin() error {
	a, err := s.request()
	if err == nil && s.object.bucket.service.ChecksDownloads() {
		err = s.addVerifiers(a)
		if err != nil {
			_ = s.body.Close()
		}
	}
	return err
}

func (s *stream) request() (a response, err error) {
	o := s.object
	a.Response, err = o.bucket.service.Get(s.ctx, Request{
		Key: o.key, ETag: s.version.etag.Load(), Offset: s.off, Length: s.left, MayBeAll: s.left == o.size && !s.version.longer.Load(),
	})
	if err != nil {
		return a, err
	}
	if err := s.check(&a); err != nil {
		_ = a.Body.Close()
		return a, err
	}
	s.version.longer.Store(a.total > o.size)
	s.body = a.Body
	return a, nil
}

// check finds a response's sizes, and checks its range and version. A store may ignore If-Match and Range.
func (s *stream) check(a *response) error {
	var first, last int64
	a.length, a.total = unknown, unknown
	if a.ContentRange != nil {
		// The object's size may be a star.
		if n, _ := fmt.Sscanf(*a.ContentRange, "bytes %d-%d/%d", &first, &last, &a.total); n < 2 || last < first {
			return fmt.Errorf("the store's response has the range %.64q", *a.ContentRange)
		}
		a.length = last - first + 1
	} else if a.ContentLength != nil {
		a.length, a.total = *a.ContentLength, *a.ContentLength
	}
	switch tagged := Bare(a.ETag) != ""; {
	case !tagged && (a.total != s.left || s.version.etag.Load() != nil): // only one response with every byte needs none
		return Lacking("ETag")
	case tagged && !s.version.Has(a.ETag):
		return ErrReplaced
	case first != s.off:
		return fmt.Errorf("the store's response starts at offset %d, not %d", first, s.off)
	case a.length != unknown && a.length < s.left:
		return errs.New(errs.ErrRange, "the object holds only %d of the %d bytes at offset %d", a.length, s.left, s.off)
	}
	return nil
}

func (s *stream) Read(p []byte) (int, error) {
	if s.left == 0 {
		return 0, io.EOF
	}
	p = p[:min(int64(len(p)), s.left)]
	for attempt := 1; ; attempt++ {
		n, err := s.body.Read(p)
		if mismatch := s.advance(p[:n]); mismatch != nil {
			return 0, s.object.failed(s.ctx, "read", mismatch) // with a count, io.ReadFull would drop the error
		}
		if n > 0 || err == nil {
			return n, nil
		}
		if err := s.resume(attempt, err); err != nil {
			return 0, s.object.failed(s.ctx, "read", err)
		}
	}
}

// advance moves past p, and gives it to the verifiers.
func (s *stream) advance(p []byte) error {
	s.off, s.left = s.off+int64(len(p)), s.left-int64(len(p))
	for _, v := range s.verifiers {
		if err := v.take(p); err != nil {
			return err
		}
	}
	return nil
}

func (s *stream) resume(attempt int, cause error) error {
	_ = s.body.Close()
	if errors.Is(cause, io.EOF) {
		cause = io.ErrUnexpectedEOF
	}
	pause, again := s.object.bucket.service.RetryDelay(attempt, cause)
	if !again {
		return fmt.Errorf("the response broke off at offset %d: %w", s.off, cause)
	}
	select {
	case <-time.After(pause):
	case <-s.ctx.Done():
		return s.ctx.Err()
	}
	_, err := s.request()
	return err
}

func (s *stream) Close() error {
	defer s.leave()
	return s.body.Close()
}

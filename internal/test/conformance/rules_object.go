package conformance

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store"
)

// A source is the content of a Replace. It records how it is used.
type source struct {
	from io.ReaderAt
	size int64

	mu       sync.Mutex
	open     int
	sent     int64
	returned bool   // Replace has
	broken   string // the latest rule to be broken
}

func newSource(from io.ReaderAt, size int) *source { return &source{from: from, size: int64(size)} }

func (s *source) content() store.Content {
	return store.Content{
		Size: s.size, Concurrency: 2, MustWait: true,
		Open: func(_ context.Context, off, n int64) io.ReadCloser {
			s.use(func() {
				s.open++
				if off < 0 || n < 0 || off+n > s.size {
					s.broken = "Replace opened a range outside the content"
				}
			})
			return &reader{source: s, section: io.NewSectionReader(s.from, off, n)}
		},
		Sent: func(n int64) { s.use(func() { s.sent += n }) },
		Warn: func(error) { s.use(func() {}) },
	}
}

func (s *source) use(update func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	update()
	if s.returned {
		s.broken = "the content was used after Replace had returned"
	}
}

type reader struct {
	source  *source
	section *io.SectionReader
	closed  bool // under the source's lock
}

func (r *reader) Read(p []byte) (int, error) {
	r.source.use(func() {
		if r.closed {
			r.source.broken = "a reader was read after its Close"
		}
	})
	return r.section.Read(p)
}

func (r *reader) Close() error {
	r.source.use(func() {
		if r.closed {
			r.source.broken = "a reader was closed twice"
			return
		}
		r.closed = true
		r.source.open--
	})
	return nil
}

// replace calls Replace, and checks how it has used the content.
func (s *subject) replace(ctx context.Context, from *source) error {
	var open int
	err := Await(s.t, Begin(func() error {
		err := s.Object.Replace(ctx, from.content())
		from.mu.Lock()
		defer from.mu.Unlock()
		open, from.returned = from.open, true
		return err
	}), "Replace")
	time.Sleep(Pause)

	from.mu.Lock()
	defer from.mu.Unlock()
	switch {
	case open > 0:
		s.t.Fatalf("Replace returned with %d of its readers open", open)
	case from.broken != "":
		s.t.Fatal(from.broken)
	case from.sent > from.size:
		s.t.Fatalf("Replace reported %d bytes as sent, of %d", from.sent, from.size)
	}
	return err
}

func checkParts(t *testing.T, h StoreHarness) {
	s := h.newSubject(t, Noise(1, storeSize))
	for _, n := range []int64{0, 1, 3, storeSize, 1 << 40} {
		if size, concurrency := s.Object.Parts(n); size <= 0 || concurrency <= 0 {
			t.Errorf("Parts(%d) returned %d and %d, which must both be positive", n, size, concurrency)
		}
	}
}

func checkReplace(t *testing.T, h StoreHarness) {
	for _, size := range []int{storeSize, 1000, 0} {
		s, content := h.newSubject(t, Noise(1, storeSize)), Noise(2, size)
		Check(t, s.replace(Context(t), newSource(bytes.NewReader(content), size)))
		wantSame(t, s.stored(), content, "the object is not exactly the content of the last Replace")
		if size == storeSize {
			continue
		}
		if err := s.read(Context(t), make([]byte, storeSize), 0); !errors.Is(err, ferry.ErrRange) {
			t.Fatalf("a read past the end returned %v, want ferry.ErrRange", err)
		}
	}
}

// A failingReader has only the first half of storeSize, and calls fail for the rest.
type failingReader struct{ fail func() error }

func (r failingReader) ReadAt(p []byte, off int64) (int, error) {
	n := min(len(p), max(storeSize/2-int(off), 0))
	clear(p[:n])
	if n < len(p) {
		return n, r.fail()
	}
	return n, nil
}

// The content never arrives whole, so the object must be the old one.
func checkFailedReplace(t *testing.T, h StoreHarness) {
	failure := errors.New("the source has failed")
	cancellable, cancel := context.WithCancel(Context(t))
	defer cancel()
	for _, c := range []struct {
		ctx  context.Context
		fail func() error
		want error
	}{
		{Context(t), func() error { return failure }, failure},
		{cancellable, func() error { cancel(); return context.Canceled }, context.Canceled},
	} {
		s := h.newSubject(t, Noise(1, storeSize))
		if err := s.replace(c.ctx, newSource(failingReader{c.fail}, storeSize)); !errors.Is(err, c.want) {
			t.Fatalf("Replace returned %v, want the error of its content: %v", err, c.want)
		}
		wantSame(t, s.stored(), Noise(1, storeSize), "a Replace that failed has changed the object")
	}
}

func checkSnapshot(t *testing.T, h StoreHarness) {
	s, transfer, memory := h.newSubject(t, Noise(1, storeSize)), store.WithSnapshot(Context(t)), make([]byte, storeSize)
	Check(t, s.read(transfer, memory[:1000], 0))
	Check(t, s.write(Context(t), Noise(2, storeSize), 0))
	if err := s.read(transfer, memory[1000:], 1000); !errors.Is(err, ferry.ErrRevoked) {
		Check(t, err)
		wantSame(t, memory, Noise(1, storeSize), "one transfer has read two versions of the object; see store.Snapshot")
	}
}

func checkVerify(t *testing.T, h StoreHarness) {
	content := Noise(1, storeSize)
	s := h.newSubject(t, content)
	for _, size := range []int64{storeSize, 1000} {
		transfer := store.WithSnapshot(Context(t))
		Check(t, s.read(transfer, make([]byte, size/2), 0))
		Check(t, s.read(transfer, make([]byte, size-size/2), size/2))
		if err := s.Object.(store.Verifier).Verify(transfer, bytes.NewReader(content[:size]), size); err != nil {
			t.Errorf("Verify refused a true copy of %d of the %d bytes: %v", size, storeSize, err)
		}
	}
}

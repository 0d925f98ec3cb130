package weights

import (
	"context"
	"crypto/sha256"
	"errors"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/digest"
	"github.com/ferry-xfer/ferry/internal/weights/shard"
)

// This file catches an application that has changed a subscriber's tensors without calling Invalidate.

var errChanged = errors.New("a chunk has changed")

// checkTensors invalidates the tensors if they have changed since they landed. Torn ones can be checked only by the call that is updating.
func (s *Subscriber) checkTensors(ctx context.Context, evenTorn bool) {
	asked := clock.Now()
	s.checking.Lock()
	defer s.checking.Unlock()
	s.mu.Lock()
	r, whole, stale := s.tensors, s.tensors.whole != none, s.tensors.stale
	s.mu.Unlock()
	if stale || (!whole && !evenTorn) || s.checkedAt > asked { // those that have waited together share one check
		return
	}
	began := clock.Now()
	err := r.hasher(s.agent).each(ctx, r.chunksWhere(func(sum digest.Sum) bool { return sum != digest.Sum{} }), func(chunk int, sum digest.Sum) error {
		if sum.Contradicts(*r.digests.of(chunk)) {
			return errChanged
		}
		return nil
	})
	if err != nil && ctx.Err() != nil {
		return
	}
	changed := err != nil
	if whole && !changed {
		now, err := s.takeSample()
		changed = err != nil || now != r.sample
	}
	s.checkedAt = began
	if changed {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.invalidate()
	}
}

func (r *replica) chunksWhere(matches func(digest.Sum) bool) (chunks []int) {
	for chunk := range r.chunks() {
		if matches(*r.digests.of(chunk)) {
			chunks = append(chunks, chunk)
		}
	}
	return chunks
}

// A sample is a digest of a few bytes from the middle of each tensor that is not in host memory, where hashing would cost as much as
// fetching. It catches a tensor that has been rewritten, as by zeroing or repacking, but not every change.
type sample [sha256.Size]byte

const sampleSize = 64

// sampleOf returns the bytes that go into a sample.
func sampleOf(m memory) ferry.List {
	var ranges []shard.Range
	for span := range m.layout.Spans() {
		n := min(span.Size, sampleSize)
		if middle := m.layout.Memory(span.Offset+((span.Size-n)/2)&^(sampleSize-1), n); !m.inHost(middle) {
			ranges = append(ranges, middle...)
		}
	}
	return listOf(ranges, m.buffers...)
}

// takeSample is called under the checking lock, for tensors that have not been invalidated.
func (s *Subscriber) takeSample() (sample, error) {
	if s.sampled.Size() == 0 {
		return sample{}, nil
	}
	bytes := make([]byte, s.sampled.Size())
	err := readInto(context.Background(), s.agent, bytes, s.sampled)
	return sha256.Sum256(bytes), err
}

package weights

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/weights/shard"
)

// A replica is one copy of a subscriber's shards: its tensors, or its spare.
type replica struct {
	memory
	bytes ferry.List

	// These belong to the call that is updating. held has the step of the run that each chunk is known to equal, or never.
	run  string
	held []int64

	// These are under the subscriber's lock.
	whole stamp  // none if it is empty or torn
	relay *relay // or nil
	// stale says that the application may have changed the bytes since held was written.
	stale bool
	// sample is that of the tensors when they became whole.
	sample sample
}

func newReplica(m memory) *replica {
	return &replica{memory: m, bytes: m.all(), held: slices.Repeat([]int64{never}, m.chunks())}
}

// lacks reports whether a chunk must be fetched for a version, in which it last changed at the given step.
func (r *replica) lacks(chunk int, v stamp, changed int64) bool {
	return r.run != v.Run || r.held[chunk] < changed || r.held[chunk] > v.Step
}

// A sample is a digest of a few bytes from the middle of each shard. It catches an application that has rewritten a tensor without
// calling Invalidate, as by zeroing or repacking it, at a cost that is small on a GPU too. It cannot catch every change.
type sample [sha256.Size]byte

const sampleSize = 64

// sampleOf returns the bytes that go into a sample.
func sampleOf(m memory) ferry.List {
	var ranges []shard.Range
	for span := range m.layout.Spans() {
		n := min(span.Size, sampleSize)
		ranges = append(ranges, m.layout.Memory(span.Offset+((span.Size-n)/2)&^(sampleSize-1), n)...)
	}
	return listOf(ranges, m.buffers...)
}

// takeSample reads the tensors, unless they have been invalidated.
func (s *Subscriber) takeSample() (sample, error) {
	s.sampling.Lock()
	defer s.sampling.Unlock()
	s.mu.Lock()
	stale := s.tensors.stale
	s.mu.Unlock()
	if stale {
		return sample{}, nil
	}
	bytes := make([]byte, s.sampled.Size())
	region, err := s.agent.Register(bytes)
	if err != nil {
		return sample{}, err
	}
	err = errors.Join(s.agent.Copy(context.Background(), region.All(), s.sampled, ferry.CopyOptions{}), region.Close())
	return sha256.Sum256(bytes), err
}

// checkTensors invalidates the tensors if their sample has changed.
func (s *Subscriber) checkTensors() {
	s.mu.Lock()
	before := s.tensors.relay
	whole := s.tensors.whole != none
	s.mu.Unlock()
	if !whole {
		return
	}
	now, err := s.takeSample()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tensors.relay == before && s.tensors.whole != none && (err != nil || now != s.tensors.sample) {
		s.invalidate()
	}
}

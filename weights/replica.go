package weights

import (
	"slices"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/digest"
)

// A replica is one copy of a subscriber's shards: its tensors, or its spare.
type replica struct {
	memory
	bytes ferry.List

	// These belong to the call that is updating. held has the step of the run that each chunk is known to equal, or never.
	run  string
	held []int64
	// digests has those of the chunks as they landed, under the run's key. A chunk that is being written has none.
	key     *digest.Key
	digests digests
	// kept says that the latest transfer skipped a chunk.
	kept bool

	// These are under the subscriber's lock.
	whole stamp  // none if it is empty or torn
	relay *relay // or nil
	// stale says that the application may have changed the bytes since held was written.
	stale bool
	// sample is that of the tensors when they became whole.
	sample sample
}

func newReplica(m memory) *replica {
	return &replica{memory: m, bytes: m.all(), held: slices.Repeat([]int64{never}, m.chunks()), digests: newDigests(m)}
}

// forget is called before a chunk is written.
func (r *replica) forget(chunk int) { r.held[chunk], *r.digests.of(chunk) = never, digest.Sum{} }

func (r *replica) hasher(agent *ferry.Agent) hasher {
	return hasher{agent: agent, memory: r.memory, key: r.key}
}

// digests has a digest for each chunk, as bytes that can be shared.
type digests []byte

func newDigests(m memory) digests { return make(digests, m.chunks()*digest.Size) }

func (d digests) of(chunk int) *digest.Sum { return (*digest.Sum)(d[chunk*digest.Size:]) }

// lacks reports whether a chunk must be fetched for a version, in which it last changed at the given step.
func (r *replica) lacks(chunk int, v stamp, changed int64) bool {
	return r.run != v.Run || r.held[chunk] < changed || r.held[chunk] > v.Step
}

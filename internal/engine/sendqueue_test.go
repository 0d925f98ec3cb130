package engine

import (
	"context"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/mem/list"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A lane ends every cancelled transfer that it looks at, so those that are left show that it has not.
func TestTransfersThatWaitForStagingAreNotLookedThrough(t *testing.T) {
	const size, queued = 4096, 1000
	owner, initiator := newAgent(t), newAgent(t)
	p := withBulkLanes(t, Must(initiator.Connect(t.Context(), owner.Ticket())))
	remote := list.Range(Must(p.Open(t.Context(), Must(owner.Share(list.Range(Must(owner.Alloc(1<<20)).Region, 0, 1<<20), ShareOptions{Writable: true})).Name())).Region, 0, 1<<20)
	store := blockedStore{&sliceStore{content: make([]byte, size)}, make(chan struct{})}
	defer close(store.goOn)
	stored := list.Range(Must(initiator.Attach(store)).Region, 0, size)
	start := func(ctx context.Context) *Request {
		r := Must(initiator.Prepare(remote.Cut(list.ByteRange{Len: size}), stored))
		Check(t, r.Start(ctx, nil))
		return r
	}
	for range queued {
		start(t.Context())
	}
	ctx, cancel := context.WithCancel(t.Context())
	last := start(ctx)
	cancel()

	for range 10 { // these are of another class, and go by the same queue
		Check(t, initiator.Copy(Context(t), remote, initiator.listOf(make([]byte, 1<<20)), nil))
	}
	last.mu.Lock()
	defer last.mu.Unlock()
	if last.err != nil {
		t.Error("a lane has looked through the whole queue")
	}
}

func BenchmarkQueuedWritesFromAStore(b *testing.B) {
	const size, queued = 4096, 100_000
	owner, initiator := newAgent(b), newAgent(b)
	p := Must(initiator.Connect(b.Context(), owner.Ticket()))
	remote := Must(p.Open(b.Context(), Must(owner.Share(list.Range(Must(owner.Alloc(size)).Region, 0, size), ShareOptions{Writable: true})).Name())).Region
	stored, requests := Must(initiator.Attach(&sliceStore{content: make([]byte, size)})).Region, make([]*Request, queued)
	for i := range requests {
		requests[i] = Must(initiator.Prepare(list.Range(remote, 0, size), list.Range(stored, 0, size)))
	}
	for b.Loop() {
		for _, r := range requests {
			Check(b, r.Start(b.Context(), nil))
		}
		for _, r := range requests {
			Check(b, r.Wait())
		}
	}
}

func TestChunksNeedNeitherThePeersLockNorAnotherLanes(t *testing.T) {
	const size = 1 << 20
	owner, initiator := newAgentWithTimeout(t, time.Hour), newAgentWithTimeout(t, time.Hour)
	p := withBulkLanes(t, Must(initiator.Connect(t.Context(), owner.Ticket())))
	share := Must(owner.Share(list.Range(Must(owner.Alloc(size)).Region, 0, size), ShareOptions{Readable: true}))
	remote, local := Must(p.Open(t.Context(), share.Name())).Region, Must(initiator.Alloc(size)).Region
	read := Must(initiator.Prepare(list.Strided(local, 0, size, 0, 1<<24), list.Strided(remote, 0, size, 0, 1<<24)))
	defer read.Close()
	Check(t, read.Start(t.Context(), nil))

	other := &p.currentLink().lanes()[2].queue
	p.mu.Lock()
	defer p.mu.Unlock()
	other.mu.Lock()
	defer other.mu.Unlock()
	before := read.Stats().Bytes
	Eventually(t, "the read to go on", func() bool { return read.Stats().Bytes > before+32*size })
}

package engine

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
)

func TestExtraLanesAreThrottledOnceASmallRequestMeetsALargeOne(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	const size = 1 << 20
	for _, smallFromOwner := range []bool{false, true} {
		owner, initiator := newAgent(t), newAgent(t)
		p := withBulkLanes(t, Must(initiator.Connect(t.Context(), owner.Ticket())))
		share := Must(owner.Share(list.Range(Must(owner.Alloc(size)).Region, 0, size), ShareOptions{Readable: true}))
		remote, local := Must(p.Open(t.Context(), share.Name())).Region, Must(initiator.Alloc(size)).Region
		start := func(times int) *Request {
			r := Must(initiator.Prepare(list.Strided(local, 0, size, 0, times), list.Strided(remote, 0, size, 0, times)))
			Check(t, r.Start(t.Context(), nil))
			return r
		}
		extraIsBusy := func() bool {
			extra := p.currentLink().lanes()[2]
			extra.queue.mu.Lock()
			defer extra.queue.mu.Unlock()
			return extra.queue.bulkBytes > 0
		}
		alone := start(1)
		Check(t, alone.Wait())
		if alone.bulk {
			t.Fatal("a short transfer on an idle link went by the bulk lanes")
		}

		large := start(1 << 20)
		Eventually(t, "the extra lane to work", extraIsBusy)
		sender := p
		if smallFromOwner {
			sender = owner.Peers()[0]
		}
		Eventually(t, "the extra lane to be throttled", func() bool {
			Check(t, sender.Notify(t.Context(), ApplicationChannel, nil))
			extra := p.currentLink().lanes()[2]
			extra.queue.mu.Lock()
			defer extra.queue.mu.Unlock()
			return extra.throttled() && extra.queue.bulkBytes == 0
		})
		before, beside := large.Stats().Bytes, start(1)
		Check(t, beside.Wait())
		if !beside.bulk {
			t.Fatal("a short transfer on a busy link took the first lane")
		}
		Eventually(t, "the large transfer to go on", func() bool { return large.Stats().Bytes > before })
		large.Close()
	}
}

func TestAThrottledLaneWakesWithNoHeartbeat(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	const size = 1 << 20
	owner, initiator := newAgentWithTimeout(t, time.Hour), newAgentWithTimeout(t, time.Hour)
	p := withBulkLanes(t, Must(initiator.Connect(t.Context(), owner.Ticket())))
	share := Must(owner.Share(list.Range(Must(owner.Alloc(size)).Region, 0, size), ShareOptions{Readable: true}))
	remote, local := Must(p.Open(t.Context(), share.Name())).Region, Must(initiator.Alloc(size)).Region
	p.currentLink().throttledUntil.Store(int64(clock.Now() + 100*time.Millisecond))
	large := Must(initiator.Prepare(list.Strided(local, 0, size, 0, 1<<24), list.Strided(remote, 0, size, 0, 1<<24)))
	defer large.Close()
	Check(t, large.Start(t.Context(), nil))
	Eventually(t, "the extra lane to work", func() bool {
		extra := p.currentLink().lanes()[2]
		extra.queue.mu.Lock()
		defer extra.queue.mu.Unlock()
		return extra.queue.bulkBytes > 0
	})
}

// A blockedStore answers no read until goOn is closed.
type blockedStore struct {
	*sliceStore
	goOn chan struct{}
}

func (s blockedStore) ReadAt(p []byte, off int64) (int, error) {
	<-s.goOn
	return s.sliceStore.ReadAt(p, off)
}

func TestATransferWhoseChunksAreAllOnAThrottledLaneGoesOn(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	const size = 4 << 20
	owner, initiator := newAgentWithTimeout(t, time.Hour), newAgentWithTimeout(t, time.Hour) // so that no ping wakes a lane
	p := withBulkLanes(t, Must(initiator.Connect(t.Context(), owner.Ticket())))
	store := blockedStore{&sliceStore{content: make([]byte, size)}, make(chan struct{})}
	goOn := sync.OnceFunc(func() { close(store.goOn) })
	defer goOn()
	share := Must(owner.Share(list.Range(Must(owner.Attach(store)).Region, 0, size), ShareOptions{Readable: true}))
	read := Must(initiator.Prepare(initiator.listOf(make([]byte, size)), list.Range(Must(p.Open(t.Context(), share.Name())).Region, 0, size)))

	lead := p.currentLink().lanes()[1]
	Eventually(t, "the first bulk lane", lead.take)
	Check(t, read.Start(t.Context(), nil))
	Eventually(t, "the extra lane to take all that it may", func() bool {
		extra := p.currentLink().lanes()[2]
		extra.queue.mu.Lock()
		defer extra.queue.mu.Unlock()
		return extra.queue.stagedChunks == stagedDepth
	})
	lead.leave()
	p.currentLink().throttledUntil.Store(int64(clock.Now() + time.Hour))
	goOn()
	Await(t, read.Done(), "the read")
	Check(t, read.Wait())
}

// An interruptedLane makes a call before it sends a frame.
type interruptedLane struct {
	transport.Lane
	call func()
}

func (p interruptedLane) Send(f *transport.Frame) error {
	p.call()
	return p.Lane.Send(f)
}

func TestAShortTransferWhoseStarterSendsASlowOnesChunkGoesOn(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	const size = 1 << 20
	owner, initiator := newAgentWithTimeout(t, time.Hour), newAgentWithTimeout(t, time.Hour) // so that no ping wakes a lane
	p := withBulkLanes(t, Must(initiator.Connect(t.Context(), owner.Ticket())))
	store := blockedStore{&sliceStore{content: make([]byte, size)}, make(chan struct{})}
	defer close(store.goOn)
	readOf := func(l *list.List) *Request {
		remote := Must(p.Open(t.Context(), Must(owner.Share(l, ShareOptions{Readable: true})).Name())).Region
		return Must(initiator.Prepare(initiator.listOf(make([]byte, size)), list.Range(remote, 0, size)))
	}
	slow, short := readOf(list.Range(Must(owner.Attach(store)).Region, 0, size)), readOf(list.Range(Must(owner.Alloc(size)).Region, 0, size))

	// The slow transfer is a Copy, which comes to wait just when the other's starter has the only bulk lane that is not
	// throttled.
	lead := p.currentLink().lanes()[1]
	Eventually(t, "the first bulk lane", func() bool { return !lead.helperStarted.Load() && lead.take() })
	lead.transport = interruptedLane{lead.transport, sync.OnceFunc(func() {
		Begin(slow.Wait)
		Eventually(t, "the waiter to park", func() bool { return p.sleepers.Load() > 0 })
	})}
	lead.leave()
	p.currentLink().throttledUntil.Store(int64(clock.Now() + time.Hour))
	Check(t, slow.start(t.Context(), nil, ApplicationChannel, nil, true))
	Check(t, short.Start(t.Context(), nil))
	Await(t, short.Done(), "the short transfer")
	Check(t, short.Wait())
}

func TestAReaderThatPollsALaneLeavesItServed(t *testing.T) {
	reader := newAgent(t)
	p, q := Must(newAgent(t).Connect(t.Context(), reader.Ticket())), &reader.inboxes[ApplicationChannel]
	read := func(ctx context.Context) <-chan error {
		q.mu.Lock()
		q.lastWaitShort = true
		q.mu.Unlock()
		return Begin(func() error { return ErrOf(reader.NextNotification(ctx, ApplicationChannel)) })
	}
	for range 100 {
		notified := read(t.Context())
		Check(t, errors.Join(p.Notify(Context(t), ApplicationChannel, nil), Await(t, notified, "the notification")))
		ctx, cancel := context.WithCancel(t.Context())
		cancelled := read(ctx)
		runtime.Gosched()
		cancel()
		WantError(t, Await(t, cancelled, "the cancelled reader"), context.Canceled)
		Must(p.Open(Context(t), probe.name))
	}
	closed := read(t.Context())
	Check(t, reader.Close())
	WantError(t, Await(t, closed, "the reader"), errAgentClosed)
}

func TestAReadsUnansweredNotificationLeavesTheLinkIdle(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	initiator, owner, p, open := quietPeer(t)
	remote := open(Must(owner.Alloc(8)))
	Eventually(t, "a read to end before its notification is answered", func() bool {
		Check(t, initiator.Copy(Context(t), initiator.listOf(make([]byte, 8)), remote, []byte("read")))
		if n := p.currentLink().busyLanes.Load(); n != 0 {
			t.Fatalf("%d lanes count as busy", n)
		}
		return p.orphans.Load() > 0
	})
}

package nixl

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A testCache is a [StatusCache].
type testCache struct{ atomic.Int32 }

const (
	notCached int32 = iota
	cachedPending
	cachedSuccess
)

func (c *testCache) Ready()     { c.Store(notCached) }
func (c *testCache) Pending()   { c.Store(cachedPending) }
func (c *testCache) Succeeded() { c.Store(cachedSuccess) }

// newRead returns a transfer from a new owner.
func newRead(t *testing.T, size int) (read *Transfer, reader, owner *testAgent) {
	reader, owner = start(t, "reader"), start(t, "owner")
	here, there := reader.register(reader.alloc(make([]byte, size))), owner.register(owner.alloc(Noise(1, size)))
	reader.add(owner.Metadata())
	local, remote := Must(reader.List("", addr.DRAM, rowsOf(here))), Must(reader.List("owner", addr.DRAM, rowsOf(there)))
	return Closing(t, Must(reader.NewTransfer(local, remote, TransferOptions{}))), reader, owner
}

func TestACachedStatusEndsBeforeTheTransferChanges(t *testing.T) {
	read, reader, owner := newRead(t, 100)
	var cache testCache
	succeed := func() {
		Eventually(t, "the success", func() bool { return Must(read.Poll(false, &cache)) })
		if cache.Load() != cachedSuccess {
			t.Fatal("the success is not cached")
		}
	}
	Must(read.Post([]byte("first"), &cache))
	succeed()
	Eventually(t, "the notification", func() bool { return len(owner.Notifications()) == 1 })

	// While the owner takes no notifications, the next post finds no room for its own.
	owner.inbox.mu.Lock()
	takeAgain := sync.OnceFunc(owner.inbox.mu.Unlock)
	defer takeAgain()
	for range 2 {
		Check(t, reader.Notify(Context(t), "owner", make([]byte, wire.MaxNotification)))
	}
	if Must(read.Post(make([]byte, 1<<20), &cache)) || cache.Load() == cachedSuccess {
		t.Fatal("the earlier success stands for a later post")
	}
	WantError(t, ErrOf(read.Post(nil, &cache)), ferry.ErrActive)
	Eventually(t, "a cached status", func() bool { return !Must(read.Poll(false, &cache)) && cache.Load() == cachedPending })
	takeAgain()
	Eventually(t, "the end, with no poll", func() bool { return cache.Load() == notCached })
	succeed()
}

func TestThreadsPostAndPollOneTransfer(t *testing.T) {
	read, _, owner := newRead(t, 4096)
	var cache testCache
	var posts atomic.Int64
	var threads sync.WaitGroup
	for i := range 3 {
		threads.Go(func() {
			for range 200 {
				if _, err := read.Post([]byte("read"), &cache); err == nil {
					posts.Add(1)
				} else if !errors.Is(err, ferry.ErrActive) {
					t.Error(err)
				}
				if err := errors.Join(ErrOf(read.Poll(i == 0, &cache)), ErrOf(read.Telemetry())); err != nil {
					t.Error(err)
				}
			}
		})
	}
	threads.Wait()
	var notified int64
	Eventually(t, "a notification for each post", func() bool {
		notified += int64(len(owner.Notifications()))
		return notified == posts.Load()
	})
}

func TestAWatcherOfNotificationsHearsOfEachSender(t *testing.T) {
	_, reader, owner := newRead(t, 1)
	var cache testCache
	for _, sender := range []*testAgent{reader, owner} {
		owner.WatchNotifications(&cache)
		if cache.Load() != cachedPending {
			t.Fatal("an empty inbox is not cached")
		}
		Check(t, sender.Notify(Context(t), "owner", nil))
		Eventually(t, "the notification", func() bool { return cache.Load() == notCached })
		owner.WatchNotifications(&cache)
		if cache.Load() != notCached || len(owner.Notifications()) != 1 {
			t.Fatal("a queued notification is hidden")
		}
	}
}

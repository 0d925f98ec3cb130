package ferry_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/testkit"
)

// A memoryStore holds as much of its size as has been written.
type memoryStore struct {
	size int64
	// before runs at the start of each read and write, which fails with its error.
	before func() error

	mu      sync.Mutex
	content []byte
	closes  int
}

func storeOf(content []byte) *memoryStore {
	return &memoryStore{size: int64(len(content)), content: content, before: func() error { return nil }}
}

func (s *memoryStore) Size() int64 { return s.size }

func (s *memoryStore) ReadAt(p []byte, off int64) (int, error) {
	if err := s.before(); err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return bytes.NewReader(s.content).ReadAt(p, off)
}

func (s *memoryStore) WriteAt(p []byte, off int64) (int, error) {
	if err := s.before(); err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.content = append(s.content, make([]byte, max(int(off)+len(p)-len(s.content), 0))...)
	return copy(s.content[off:], p), nil
}

func (s *memoryStore) Close() error {
	s.closes++
	return nil
}

// blockedStore returns a store that does not answer until it is unblocked, or the test ends.
func blockedStore(t *testing.T, size int) (s *memoryStore, entered <-chan struct{}, unblock func()) {
	s, calls, release := storeOf(make([]byte, size)), make(chan struct{}, 256), make(chan struct{})
	s.before = func() error {
		calls <- struct{}{}
		<-release
		return nil
	}
	unblock = sync.OnceFunc(func() { close(release) })
	t.Cleanup(unblock)
	return s, calls, unblock
}

func TestStoresWorkOnEverySideOfACopy(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		const size = 3<<20 + 17
		content := Noise(1, size)
		empty := func() *memoryStore { s := storeOf(nil); s.size = size; return s }
		theirs, mine, last := empty(), empty(), make([]byte, size)
		_, remote := p.lend(Must(p.owner.Attach(theirs)).All())
		first, second := Must(p.initiator.Attach(storeOf(content))), Must(p.initiator.Attach(mine))

		Check(t, p.initiator.Copy(p.ctx, remote.Blocks(5000), first.All(), ferry.CopyOptions{Notify: []byte("stored")}))
		p.wantNotification("stored")
		WantBytes(t, theirs.content, content)
		Check(t, p.copy(second.Blocks(7000), remote.All()))
		WantBytes(t, mine.content, content)
		Check(t, p.copy(p.local(last).All(), ferry.Concat(p.local(content).Range(0, 100), second.Range(100, size-100))))
		WantBytes(t, last, content)

		Check(t, errors.Join(second.Close(), second.Close()))
		if mine.closes != 1 || second.Bytes() != nil {
			t.Errorf("the store was closed %d times", mine.closes)
		}
	})
}

func TestAStoresFailuresAreNamed(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		short, broken, diskFull := storeOf(make([]byte, 60)), storeOf(make([]byte, 100)), errors.New("disk full")
		short.size, broken.before = 100, func() error { return diskFull }
		memory, remoteMemory := p.local(make([]byte, 100)).All(), p.remote(make([]byte, 100)).All()
		here := func(s ferry.Store) ferry.List { return Must(p.initiator.Attach(s)).All() }
		there := func(s ferry.Store) ferry.List { _, r := p.lend(Must(p.owner.Attach(s)).All()); return r.All() }

		for _, lists := range [][2]ferry.List{{memory, here(short)}, {remoteMemory, here(short)}, {memory, there(short)}} {
			WantError(t, p.copy(lists[0], lists[1]), ferry.ErrRange, "only 60 of the 100 bytes")
		}
		WantError(t, p.copy(here(broken), remoteMemory), diskFull)
		WantError(t, p.initiator.Copy(p.ctx, there(broken), memory, ferry.CopyOptions{Notify: []byte("no")}), nil, "disk full")
		p.wantNoNotification()

		readOnly := here(struct {
			io.Closer
			*bytes.Reader
		}{io.NopCloser(nil), bytes.NewReader(make([]byte, 100))})
		Check(t, p.copy(remoteMemory, readOnly))
		WantError(t, p.copy(readOnly, memory), ferry.ErrDenied, "cannot be written")
		WantError(t, ErrOf(p.initiator.Share(readOnly, ferry.ShareOptions{Access: ferry.Write})), ferry.ErrDenied)
	})
}

func TestASlowStoreHoldsUpOnlyItsOwnClosing(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		const size = 16 << 20
		slow, entered, unblock := blockedStore(t, size)
		region := Must(p.owner.Attach(slow))
		_, remote := p.lend(region.All())
		request := p.start(p.local(make([]byte, size)).All(), remote.All(), noOptions)
		Await(t, entered, "the store to be called")
		Check(t, p.copy(p.local(make([]byte, size)).All(), p.remote(make([]byte, size)).All()))

		closed := make(chan struct{})
		go func() {
			defer close(closed)
			_ = region.Close()
		}()
		Eventually(t, "Close to wait", func() bool { return GoroutinesIn("guard.(*Guard).Close") == 1 })
		if time.Sleep(Pause); slow.closes != 0 {
			t.Error("the store was closed while it was being read")
		}
		unblock()
		Await(t, closed, "Close")
		WantError(t, request.Wait(), ferry.ErrRevoked)
	})
}

func TestAWriteThatNeverLeftItsStoreRaisesNoFence(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		slow, entered, unblock := blockedStore(t, 8)
		theirs := make([]byte, 8)
		remote := p.remote(theirs)
		request := Must(p.initiator.Prepare(remote.All(), Must(p.initiator.Attach(slow)).All()))
		ctx, cancel := context.WithCancel(p.ctx)
		Check(t, request.Start(ctx, noOptions))
		Await(t, entered, "the store to be called")
		cancel()
		if done, _ := request.Poll(); done {
			t.Fatal("the run is done while its store is being read")
		}
		Check(t, p.copy(remote.All(), p.local(Filled(1, 8)).All()))

		unblock()
		WantError(t, request.Wait(), context.Canceled)
		Check(t, p.peer.Notify(p.ctx, nil))
		WantBytes(t, theirs, Filled(1, 8))
	})
}

func TestABlockedStoreDoesNotKeepADeadPeerAlive(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Second})
	slow, entered, _ := blockedStore(t, 8)
	_, remote := p.lend(Must(p.owner.Attach(slow)).All())
	back := p.owner.Peers()[0]
	p.start(p.local(make([]byte, 8)).All(), remote.All(), noOptions)
	Await(t, entered, "the store to be called")
	forward.Close()
	Await(t, back.Done(), "the owner to give the peer up")
}

func TestTheCallerKeepsAStoreThatCannotBeAttached(t *testing.T) {
	agent, store := newAgent(t, "a", ferry.Config{}), storeOf(nil)
	store.size = -1
	WantError(t, ErrOf(agent.Attach(store)), ferry.ErrRange, "size is -1")
	WantError(t, ErrOf(agent.Attach(nil)), nil, "nil")
	store.size = 0
	Check(t, agent.Close())
	WantError(t, ErrOf(agent.Attach(store)), ferry.ErrClosed)
	if store.closes != 0 {
		t.Error("the store was closed")
	}
}

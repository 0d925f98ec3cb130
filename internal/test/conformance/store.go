package conformance

import (
	"bytes"
	"context"
	"errors"
	"io"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func aStoreThatMovesHalfAtATimeStillCompletes(t *testing.T, p *Pair) {
	const size = 700_001
	theirs, mine := storeOf(make([]byte, size)), storeOf(Noise(1, size))
	theirs.most = func(n int) int { return (n + 1) / 2 }
	mine.most = theirs.most
	_, remote := p.Share(Must(p.Owner.Attach(theirs)).All())
	local := Must(p.Initiator.Attach(mine)).All()
	Check(t, p.Copy(remote.All(), local))
	WantBytes(t, theirs.content, Noise(1, size))

	// One that stops moving has failed, and so has one whose counts cannot be true.
	theirs.most = func(n int) int { return max(n-100, 0) }
	WantError(t, p.Copy(remote.Range(0, 1000), p.Local(make([]byte, 1000)).All()), nil, "900 done", "short write")
	miscounting := Must(p.Initiator.Attach(overcounting{mine}))
	WantError(t, p.Copy(remote.Range(0, 8), miscounting.Range(0, 8)), nil, "a count of 9 for 8 bytes")
}

type overcounting struct{ ferry.Store }

func (overcounting) ReadAt(p []byte, _ int64) (int, error) { return len(p) + 1, nil }

func aFailedPieceWaitsForASlowOne(t *testing.T, p *Pair) {
	const piece = 512 << 10
	slow, entered, unblock := BlockedStore(t, piece)
	broken, diskFull, failed := storeOf(make([]byte, piece)), errors.New("disk full"), make(chan struct{}, 64)
	broken.before = func() error {
		<-entered
		failed <- struct{}{}
		return diskFull
	}
	// The first chunk of each store is a chunk by itself, and the rest of the pieces are in memory.
	chunk := func(s ferry.Store) ferry.List { return Must(p.Initiator.Attach(s)).Strided(0, 1, 2, 1024) }
	dst := ferry.Concat(chunk(slow), chunk(broken), p.Local(make([]byte, 62*1024)).Blocks(1024))
	src := p.Remote(make([]byte, 2*dst.Size())).Strided(0, 1, 2, int(dst.Size()))
	read := p.Start(dst, src, "")
	Await(t, failed, "a piece to fail")
	WantPending(t, read.Done(), "the transfer")
	unblock()
	WantError(t, read.Wait(), diskFull)
}

func aSlowWriteThatWasCancelledHoldsBackLaterOnes(t *testing.T, p *Pair) {
	slow, entered, unblock := BlockedStore(t, 8)
	_, remote := p.Share(Must(p.Owner.Attach(slow)).All())
	first := p.Start(remote.All(), p.Local(Filled(1, 8)).All(), "")
	Await(t, entered, "the store to be called")
	closed := Begin(first.Close)
	Eventually(t, "the transfer to fail", func() bool { return len(closed) > 0 || GoroutinesIn("engine.(*Request).park") > 0 })
	second := p.Start(remote.All(), p.Local(Filled(2, 8)).All(), "")
	if !p.harness.Self { // an agent waits for its own writes instead, so Close is what is held back
		Check(t, Await(t, closed, "Close"))
		WantPending(t, entered, "the later write")
		mayBeApplied := hook.Follow(first).WritesPending()
		unblock()
		Check(t, second.Wait())
		if !mayBeApplied || hook.Follow(first).WritesPending() {
			t.Error("WritesPending is not true just while the first write is unanswered")
		}
		WantBytes(t, slow.content, Filled(2, 8))
		return
	}
	WantPending(t, closed, "Close")
}

func closingWaitsForASlowStoreAndHoldsUpNothingElse(t *testing.T, p *Pair) {
	const size = 16 << 20
	for _, closesRegion := range []bool{true, false} {
		slow, entered, unblock := BlockedStore(t, 0)
		slow.size = size
		region := Must(p.Owner.Attach(slow))
		share, remote := p.Share(region.All())
		request := p.Start(remote.All(), p.Local(make([]byte, size/16)).Strided(0, size/16, 0, 16), "")
		Await(t, entered, "the store to be called")
		Check(t, p.Copy(p.Local(make([]byte, busySize)).All(), p.Remote(make([]byte, busySize)).All()))

		closer := share.Close
		if closesRegion {
			closer = region.Close
		}
		closed := Begin(closer)
		Eventually(t, "access to end", func() bool { return share.Renew(0) != nil })
		WantPending(t, closed, "Close")
		WantPending(t, share.Done(), "Done")
		unblock()
		Check(t, Await(t, closed, "Close"))
		WantError(t, request.Wait(), ferry.ErrRevoked)
	}

	// A region that no share touches waits for its own agent's copies.
	slow, entered, unblock := BlockedStore(t, 8)
	region := Must(p.Initiator.Attach(slow))
	request := p.Start(region.All(), p.Remote(make([]byte, 8)).All(), "")
	Await(t, entered, "the store to be called")
	closed := Begin(region.Close)
	WantPending(t, closed, "Close")
	unblock()
	Check(t, errors.Join(Await(t, closed, "Close"), request.Wait()))
}

func storesWorkOnEverySideOfACopy(t *testing.T, p *Pair) {
	const size = 3<<20 + 17
	content := Noise(1, size)
	empty := func() *MemoryStore { s := storeOf(nil); s.size = size; return s }
	theirs, mine, last := empty(), empty(), make([]byte, size)
	_, remote := p.Share(Must(p.Owner.Attach(theirs)).All())
	first, second := Must(p.Initiator.Attach(storeOf(content))), Must(p.Initiator.Attach(mine))

	Check(t, p.Initiator.Copy(p.Ctx, remote.Blocks(5000), first.All(), ferry.CopyOptions{Notify: []byte("stored")}))
	p.WantNotification("stored")
	WantBytes(t, theirs.content, content)
	Check(t, p.Copy(second.Blocks(7000), remote.All()))
	WantBytes(t, mine.content, content)
	Check(t, p.Copy(p.Local(last).All(), ferry.Concat(p.Local(content).Range(0, 100), second.Range(100, size-100))))
	WantBytes(t, last, content)

	Check(t, errors.Join(second.Close(), second.Close()))
	if mine.closes != 1 || second.Bytes() != nil {
		t.Errorf("the store was closed %d times", mine.closes)
	}
}

func aStoresFailuresAreNamed(t *testing.T, p *Pair) {
	short, broken, diskFull := storeOf(make([]byte, 60)), storeOf(make([]byte, 100)), errors.New("disk full")
	short.size, broken.before = 100, func() error { return diskFull }
	memory, remoteMemory := p.Local(make([]byte, 100)).All(), p.Remote(make([]byte, 100)).All()
	here := func(s ferry.Store) ferry.List { return Must(p.Initiator.Attach(s)).All() }
	there := func(s ferry.Store) ferry.List { _, r := p.Share(Must(p.Owner.Attach(s)).All()); return r.All() }

	for _, lists := range [][2]ferry.List{{memory, here(short)}, {remoteMemory, here(short)}, {memory, there(short)}} {
		WantError(t, p.Copy(lists[0], lists[1]), ferry.ErrRange, "only 60 of the 100 bytes")
	}
	WantError(t, p.Copy(here(broken), remoteMemory), diskFull)
	WantError(t, p.Initiator.Copy(p.Ctx, there(broken), memory, ferry.CopyOptions{Notify: []byte("no")}), nil, "disk full")
	p.WantNoNotification()

	readOnly := here(struct {
		io.Closer
		*bytes.Reader
	}{io.NopCloser(nil), bytes.NewReader(make([]byte, 100))})
	Check(t, p.Copy(remoteMemory, readOnly))
	WantError(t, p.Copy(readOnly, memory), ferry.ErrDenied, "a region that cannot be written")
	WantError(t, ErrOf(p.Initiator.Share(readOnly, ferry.ShareOptions{Access: ferry.Write})), ferry.ErrDenied)
}

func aWriteThatNeverLeftItsStoreRaisesNoFence(t *testing.T, p *Pair) {
	slow, entered, unblock := BlockedStore(t, 8)
	theirs := make([]byte, 8)
	remote := p.Remote(theirs)
	request := Must(p.Initiator.Prepare(remote.All(), Must(p.Initiator.Attach(slow)).All()))
	ctx, cancel := context.WithCancel(p.Ctx)
	Check(t, request.Start(ctx, noOptions))
	Await(t, entered, "the store to be called")
	cancel()
	if done, _ := request.Poll(); done {
		t.Fatal("the transfer is done while its store is being read")
	}
	Check(t, p.Copy(remote.All(), p.Local(Filled(1, 8)).All()))

	unblock()
	WantError(t, request.Wait(), context.Canceled)
	Check(t, p.Peer.Notify(p.Ctx, nil))
	WantBytes(t, theirs, Filled(1, 8))
}

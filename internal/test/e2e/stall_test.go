package e2e

import (
	"bytes"
	"context"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// These tests stop a TCP transfer in the middle of a frame.

const (
	stalledSize = 12 << 20
	stallPoint  = 700_001
)

func TestAWriteIsNotDoneWhileItIsOnTheWay(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{})
	theirs := make([]byte, 8)
	remote := p.Remote(theirs)
	forward.StallAfter(0)
	request := p.Start(remote.All(), p.Local(Filled(1, 8)).All(), "written")
	time.Sleep(Pause)
	if done, err := request.Poll(); done || request.Stats().Bytes != 0 {
		t.Fatalf("the write counts as done, with error %v and %+v", err, request.Stats())
	}
	WantError(t, request.Start(p.Ctx, noOptions), ferry.ErrActive)
	p.WantNoNotification()

	forward.Resume()
	p.WantNotification("written")
	WantBytes(t, theirs, Filled(1, 8))
	Check(t, request.Wait())
}

func TestAWriteOnItsWayDoesNotReachAClosedShare(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{})
	theirs := make([]byte, stalledSize)
	share, remote := p.Share(Must(p.Owner.Register(theirs)).All())
	forward.StallAfter(stallPoint)
	request := p.Start(remote.All(), p.Local(Filled(1, stalledSize)).All(), "no")
	Eventually(t, "the stall", forward.Stalled)
	time.Sleep(Pause) // so that the owner is in the middle of a frame

	Check(t, share.Close())
	copy(theirs, Filled(2, stalledSize))
	forward.Resume()
	WantError(t, request.Wait(), ferry.ErrRevoked, `write to peer "owner"`)
	p.Drain()
	WantBytes(t, theirs, Filled(2, stalledSize))
	p.WantNoNotification()
}

func TestACancelledReadNeverTouchesItsMemoryAgain(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{})
	mine := make([]byte, stalledSize)
	remote := p.Remote(Filled(1, stalledSize))
	request := Must(p.Initiator.Prepare(p.Local(mine).All(), remote.All()))
	ctx, cancel := context.WithCancel(p.Ctx)
	forward.StallAfter(stallPoint)
	Check(t, request.Start(ctx, noOptions))
	Eventually(t, "the stall", forward.Stalled)
	cancel()
	WantError(t, request.Wait(), context.Canceled)

	copy(mine, Filled(2, stalledSize))
	forward.Resume()
	other := make([]byte, stalledSize)
	Check(t, p.Copy(p.Local(other).All(), remote.All()))
	WantBytes(t, other, Filled(1, stalledSize))
	WantBytes(t, mine, Filled(2, stalledSize))
}

func TestACancelledWriteNeverOverwritesALaterOne(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{})
	theirs, mine := make([]byte, stalledSize), Filled(1, stalledSize)
	remote, local := p.Remote(theirs), p.Local(mine)
	forward.StallAfter(stallPoint)
	first := p.Start(remote.All(), local.All(), "")
	Eventually(t, "the stall", forward.Stalled)
	time.Sleep(Pause) // for the sockets to fill
	Check(t, first.Close())
	WantError(t, first.Wait(), ferry.ErrClosed)
	copy(mine, Filled(3, stalledSize)) // a half-sent frame must not be finished from here

	// This one goes by another connection, on which it could overtake what is left of the first.
	const stride = 256 << 10
	second := p.Start(remote.Strided(stride-1, 1, stride, stalledSize/stride), p.Local(Filled(2, stalledSize/stride)).All(), "")
	time.Sleep(Pause)
	forward.Resume()
	Check(t, second.Wait())
	p.Drain()
	for part := range slices.Chunk(theirs, stride) {
		if bytes.IndexByte(part, 3) >= 0 || bytes.IndexByte(part, 2) != stride-1 {
			t.Fatal("the first write has overwritten the second, or with bytes from after it was closed")
		}
	}
}

func TestANotificationWaitsForADelayedBulkLane(t *testing.T) {
	processors := runtime.GOMAXPROCS(8) // an agent with as many asks for four bulk lanes
	p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Hour})
	runtime.GOMAXPROCS(processors)
	bulkLanes, delayed := awaitBulkLanes(t, p, forward, 0, 4), -1
	theirs := make([]byte, stalledSize)
	remote := p.Remote(theirs)
	forward.Hold(fault.Any)
	request := p.Start(remote.All(), p.Local(Noise(1, stalledSize)).All(), "whole")
	Eventually(t, "a bulk lane to take a chunk", func() bool {
		delayed = slices.IndexFunc(bulkLanes, forward.Holding)
		return delayed >= 0
	})
	for _, connection := range append(slices.Delete(bulkLanes, delayed, delayed+1), 0) {
		forward.Release(connection)
	}
	Eventually(t, "the other bulk lanes to finish", func() bool { // how much they get depends on the delayed one's window
		before := request.Stats().Bytes
		time.Sleep(Pause)
		return request.Stats().Bytes == before
	})
	Check(t, p.Copy(p.Local(make([]byte, 8)).All(), p.Remote(make([]byte, 8)).All())) // the first lane is free
	WantPending(t, request.Done(), "the write")
	p.WantNoNotification()

	forward.Resume()
	p.WantNotification("whole")
	WantBytes(t, theirs, Noise(1, stalledSize))
}

func TestABlockedStoreDoesNotKeepADeadPeerAlive(t *testing.T) {
	if !Aside(t) {
		return
	}
	p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Second})
	slow, entered, _ := conformance.BlockedStore(t, 8)
	_, remote := p.Share(Must(p.Owner.Attach(slow)).All())
	back := p.Reversed().Peer
	p.Start(p.Local(make([]byte, 8)).All(), remote.All(), "")
	Await(t, entered, "the store to be called")
	forward.Close()
	Await(t, back.Done(), "the owner to give the peer up")
}

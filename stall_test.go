package ferry_test

import (
	"context"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/fault"
	. "github.com/ferry-xfer/ferry/internal/testkit"
)

// These tests stop a TCP transfer in the middle of a frame.

const (
	stalledSize = 24 << 20
	stallPoint  = 700_001
)

func TestAWriteIsNotDoneWhileItIsOnTheWay(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{})
	theirs := make([]byte, 8)
	remote := p.remote(theirs)
	forward.StallAfter(0)
	request := p.start(remote.All(), p.local(Filled(1, 8)).All(), ferry.CopyOptions{Notify: []byte("landed")})
	time.Sleep(Pause)
	if done, err := request.Poll(); done || request.Stats().Bytes != 0 {
		t.Fatalf("the write counts as done, with error %v and %+v", err, request.Stats())
	}
	WantError(t, request.Start(p.ctx, noOptions), ferry.ErrActive)
	p.wantNoNotification()

	forward.Resume()
	p.wantNotification("landed")
	WantBytes(t, theirs, Filled(1, 8))
	Check(t, request.Wait())
}

func TestAWriteOnItsWayDoesNotLandInAClosedShare(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{})
	theirs := make([]byte, stalledSize)
	share, remote := p.lend(Must(p.owner.Register(theirs)).All())
	forward.StallAfter(stallPoint)
	request := p.start(remote.All(), p.local(Filled(1, stalledSize)).All(), ferry.CopyOptions{Notify: []byte("no")})
	Eventually(t, "the stall", forward.Stalled)

	Check(t, share.Close())
	copy(theirs, Filled(2, stalledSize))
	forward.Resume()
	WantError(t, request.Wait(), ferry.ErrRevoked, `write to peer "owner"`)
	Check(t, p.copy(p.remote(make([]byte, 1)).All(), p.local([]byte{1}).All())) // follows every stray chunk
	WantBytes(t, theirs, Filled(2, stalledSize))
	p.wantNoNotification()
}

func TestACancelledReadNeverTouchesItsMemoryAgain(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{})
	mine := make([]byte, stalledSize)
	remote := p.remote(Filled(1, stalledSize))
	request := Must(p.initiator.Prepare(p.local(mine).All(), remote.All()))
	ctx, cancel := context.WithCancel(p.ctx)
	forward.StallAfter(stallPoint)
	Check(t, request.Start(ctx, noOptions))
	Eventually(t, "the stall", forward.Stalled)
	cancel()
	WantError(t, request.Wait(), context.Canceled)

	copy(mine, Filled(2, stalledSize))
	forward.Resume()
	other := make([]byte, stalledSize)
	Check(t, p.copy(p.local(other).All(), remote.All()))
	WantBytes(t, other, Filled(1, stalledSize))
	WantBytes(t, mine, Filled(2, stalledSize))
}

func TestACancelledWriteNeverLandsOverALaterOne(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{})
	theirs, mine := make([]byte, stalledSize), Filled(1, stalledSize)
	remote, local := p.remote(theirs), p.local(mine)
	forward.StallAfter(stallPoint)
	first := p.start(remote.All(), local.All(), noOptions)
	Eventually(t, "the stall", forward.Stalled)
	time.Sleep(Pause) // for the sockets to fill
	Check(t, first.Close())
	WantError(t, first.Wait(), ferry.ErrClosed)
	copy(mine, Filled(3, stalledSize)) // a half-sent frame must not be finished from here

	// This one goes by another connection, on which it could overtake what is left of the first.
	const stride = 256 << 10
	second := p.start(remote.Strided(stride-1, 1, stride, stalledSize/stride), p.local(Filled(2, stalledSize/stride)).All(), noOptions)
	time.Sleep(Pause)
	forward.Resume()
	Check(t, second.Wait())
	Check(t, p.copy(p.local(make([]byte, stalledSize)).All(), remote.All())) // follows every stray chunk
	for at, value := range theirs {
		if wantSecond := at%stride == stride-1; value == 3 || (value == 2) != wantSecond {
			t.Fatalf("offset %d holds %d", at, value)
		}
	}
}

func TestCopiesCarryOnAfterAConnectionIsReset(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{})
	theirs := make([]byte, stalledSize)
	remote := p.remote(theirs)
	for round := range byte(3) {
		forward.StallAfter(stalledSize / 2)
		request := p.start(remote.All(), p.local(Filled(9, stalledSize)).All(), noOptions)
		Eventually(t, "the stall", forward.Stalled)
		forward.Reset(fault.Any)
		forward.Resume()
		WantError(t, request.Wait(), ferry.ErrPeerLost, "connection broke")

		Check(t, p.initiator.Copy(p.ctx, remote.All(), p.local(Filled(round, stalledSize)).All(), ferry.CopyOptions{Notify: []byte("again")}))
		p.wantNotification("again")
		WantBytes(t, theirs, Filled(round, stalledSize))
	}
	Check(t, p.peer.Err())
	Check(t, p.owner.Peers()[0].Notify(p.ctx, []byte("and the other way")))
}

func TestASilentPeerIsLost(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Second})
	remote, back := p.remote(make([]byte, 8)), p.owner.Peers()[0]
	time.Sleep(1500 * time.Millisecond)
	Check(t, p.peer.Err()) // heartbeats keep an idle peer

	forward.StallAfter(0)
	WantError(t, p.copy(p.local(make([]byte, 8)).All(), remote.All()), ferry.ErrPeerLost, `peer "owner"`, "silent for 1s")
	Await(t, p.peer.Done(), "the initiator to give up")
	Await(t, back.Done(), "the owner to give up")
}

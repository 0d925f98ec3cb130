package ferry_test

import (
	"context"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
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
	forward.stallAfter(0)
	request := p.start(remote.All(), p.local(filled(1, 8)).All(), ferry.CopyOptions{Notify: []byte("landed")})
	time.Sleep(pause)
	if done, err := request.Poll(); done || request.Stats().Bytes != 0 {
		t.Fatalf("the write counts as done, with error %v and %+v", err, request.Stats())
	}
	wantError(t, request.Start(p.ctx, noOptions), ferry.ErrActive)
	p.wantNoNotification()

	forward.resume()
	p.wantNotification("landed")
	wantBytes(t, theirs, filled(1, 8))
	check(t, request.Wait())
}

func TestAWriteOnItsWayDoesNotLandInAClosedShare(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{})
	theirs := make([]byte, stalledSize)
	share, remote := p.lend(must(p.owner.Register(theirs)).All())
	forward.stallAfter(stallPoint)
	request := p.start(remote.All(), p.local(filled(1, stalledSize)).All(), ferry.CopyOptions{Notify: []byte("no")})
	eventually(t, "the stall", forward.stalled)

	check(t, share.Close())
	copy(theirs, filled(2, stalledSize))
	forward.resume()
	wantError(t, request.Wait(), ferry.ErrRevoked, `write to peer "owner"`)
	check(t, p.copy(p.remote(make([]byte, 1)).All(), p.local([]byte{1}).All())) // follows every stray chunk
	wantBytes(t, theirs, filled(2, stalledSize))
	p.wantNoNotification()
}

func TestACancelledReadNeverTouchesItsMemoryAgain(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{})
	mine := make([]byte, stalledSize)
	remote := p.remote(filled(1, stalledSize))
	request := must(p.initiator.Prepare(p.local(mine).All(), remote.All()))
	ctx, cancel := context.WithCancel(p.ctx)
	forward.stallAfter(stallPoint)
	check(t, request.Start(ctx, noOptions))
	eventually(t, "the stall", forward.stalled)
	cancel()
	wantError(t, request.Wait(), context.Canceled)

	copy(mine, filled(2, stalledSize))
	forward.resume()
	other := make([]byte, stalledSize)
	check(t, p.copy(p.local(other).All(), remote.All()))
	wantBytes(t, other, filled(1, stalledSize))
	wantBytes(t, mine, filled(2, stalledSize))
}

func TestACancelledWriteNeverLandsOverALaterOne(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{})
	theirs, mine := make([]byte, stalledSize), filled(1, stalledSize)
	remote, local := p.remote(theirs), p.local(mine)
	forward.stallAfter(stallPoint)
	first := p.start(remote.All(), local.All(), noOptions)
	eventually(t, "the stall", forward.stalled)
	time.Sleep(pause) // for the sockets to fill
	check(t, first.Close())
	wantError(t, first.Wait(), ferry.ErrClosed)
	copy(mine, filled(3, stalledSize)) // a half-sent frame must not be finished from here

	// This one goes by another connection, on which it could overtake what is left of the first.
	const stride = 256 << 10
	second := p.start(remote.Strided(stride-1, 1, stride, stalledSize/stride), p.local(filled(2, stalledSize/stride)).All(), noOptions)
	time.Sleep(pause)
	forward.resume()
	check(t, second.Wait())
	check(t, p.copy(p.local(make([]byte, stalledSize)).All(), remote.All())) // follows every stray chunk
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
		forward.stallAfter(stallPoint)
		request := p.start(remote.All(), p.local(filled(9, stalledSize)).All(), noOptions)
		eventually(t, "the stall", forward.stalled)
		forward.reset()
		wantError(t, request.Wait(), ferry.ErrPeerLost, "connection broke")

		check(t, p.initiator.Copy(p.ctx, remote.All(), p.local(filled(round, stalledSize)).All(), ferry.CopyOptions{Notify: []byte("again")}))
		p.wantNotification("again")
		wantBytes(t, theirs, filled(round, stalledSize))
	}
	check(t, p.peer.Err())
	check(t, p.owner.Peers()[0].Notify(p.ctx, []byte("and the other way")))
}

func TestASilentPeerIsLost(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Second})
	remote, back := p.remote(make([]byte, 8)), p.owner.Peers()[0]
	time.Sleep(1500 * time.Millisecond)
	check(t, p.peer.Err()) // heartbeats keep an idle peer

	forward.stallAfter(0)
	wantError(t, p.copy(p.local(make([]byte, 8)).All(), remote.All()), ferry.ErrPeerLost, `peer "owner"`, "silent for 1s")
	await(t, p.peer.Done(), "the initiator to give up")
	await(t, back.Done(), "the owner to give up")
}

package e2e

import (
	"errors"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// These tests silence TCP connections until they are replaced, or until the peer is lost and comes back.

var shortTimeout = ferry.Config{PeerTimeout: time.Second}

// newUnevenPair has an initiator with a short timeout, and an owner that never gives up.
func newUnevenPair(t *testing.T) (*conformance.Pair, *fault.Proxy) {
	owner := newAgent(t, "owner", ferry.Config{PeerTimeout: time.Hour, Transports: tcpOnly().Transports})
	forward := newProxy(t, owner.Addr())
	p := conformance.Connect(t, newAgent(t, "initiator", shortTimeout), forward.Reroute(owner.Ticket()))
	p.Owner = owner
	return p, forward
}

func TestASilentConnectionIsReplacedAndItsCopiesFinish(t *testing.T) {
	if !Aside(t) {
		return
	}
	runtime.GOMAXPROCS(2) // for two bulk lanes
	p, forward := newProxiedPair(t, shortTimeout)
	lost := p.Peer.Done()
	for round, holdsBulk := range []bool{false, true} {
		theirs := make([]byte, stalledSize)
		remote := p.Remote(theirs)
		// A new link has one lane.
		first := forward.Connections()
		forward.Reset(fault.Any)
		held := awaitBulkLanes(t, p, forward, first, 2)
		if !holdsBulk {
			held = []int{first}
		}
		for _, connection := range held {
			forward.Hold(connection)
		}
		Check(t, p.Start(remote.All(), p.Local(Noise(byte(round), stalledSize)).All(), "whole").Wait())
		p.WantNotification("whole")
		WantBytes(t, theirs, Noise(byte(round), stalledSize))
	}
	WantPending(t, lost, "the peer's loss")
}

func TestABlackHoleLosesThePeerOnBothSidesUntilItEnds(t *testing.T) {
	if !Aside(t) {
		return
	}
	p, forward := newProxiedPair(t, shortTimeout)
	back, mine := p.Reversed(), make([]byte, stalledSize)
	read, theirRead := Must(p.Initiator.Prepare(p.Local(mine).All(), p.Remote(Noise(1, stalledSize)).All())), back.Remote(make([]byte, 8))
	forward.StallAfter(stallPoint)
	WantError(t, errors.Join(read.Start(p.Ctx, noOptions), read.Wait()), ferry.ErrPeerLost, `peer "owner"`, "silent for 1s")
	Await(t, back.Peer.Done(), "the owner to give up")
	forward.Resume()
	for _, side := range []*conformance.Pair{p, back} {
		for _, kind := range []ferry.EventKind{ferry.PeerJoined, ferry.PeerLeft, ferry.PeerJoined} {
			if conformance.WantEvent(t, side.Initiator, kind, side.Peer.Name()).Peer != side.Peer {
				t.Fatal("the event is of another peer")
			}
		}
	}
	Check(t, errors.Join(read.Start(p.Ctx, ferry.CopyOptions{Notify: []byte("read")}), read.Wait()))
	WantBytes(t, mine, Noise(1, stalledSize))
	p.WantNotification("read")
	Check(t, back.Copy(back.Local(make([]byte, 8)).All(), theirRead.All()))
}

// The owner runs, and would wait for an hour, so only the write deadline can tell it that the write is too late.
func TestAWriteThatWasHeldUpOnTheWayIsNotAppliedAfterTheLoss(t *testing.T) {
	if !Aside(t) {
		return
	}
	p, forward := newUnevenPair(t)
	theirs := make([]byte, stalledSize)
	remote, local := p.Remote(theirs), p.Local(Filled(1, stalledSize))
	forward.StallAfter(0)
	writes := []*ferry.Request{p.Start(remote.Range(0, 8), local.Range(0, 8), "late"), p.Start(remote.All(), local.All(), "")}
	for _, write := range writes {
		WantError(t, write.Wait(), ferry.ErrPeerLost)
	}
	forward.Resume()
	Eventually(t, "the peer to come back", func() bool { return p.Peer.Err() == nil })
	p.Drain()
	WantBytes(t, theirs, make([]byte, stalledSize))
	p.WantNoNotification()
}

func TestAPeerThatWasClosedWhileItWasLostDoesNotComeBack(t *testing.T) {
	for name, closer := range map[string]int{"by the dialer": 0, "by the acceptor": 1} {
		t.Run(name, func(t *testing.T) {
			if !Aside(t) {
				return
			}
			p, forward := newProxiedPair(t, shortTimeout)
			forward.StallAfter(0)
			peers := []*ferry.Peer{p.Peer, p.Reversed().Peer}
			for _, peer := range peers {
				Await(t, peer.Done(), "the peer to be lost")
			}
			Check(t, peers[closer].Close())
			forward.Cut(fault.Any) // and any goodbye with them
			forward.Resume()
			time.Sleep(time.Second)
			if len(p.Initiator.Peers())+len(p.Owner.Peers()) != 0 {
				t.Fatal("the peer has come back")
			}
			WantError(t, peers[closer].Notify(p.Ctx, nil), ferry.ErrClosed)
			WantError(t, peers[1-closer].Notify(p.Ctx, nil), ferry.ErrPeerLost)
			Check(t, Must(p.Initiator.Connect(p.Ctx, forward.Reroute(p.Owner.Ticket()))).Notify(p.Ctx, nil))
		})
	}
}

// The owner would wait for an hour for the rest of that handshake.
func TestAHandshakeThatFallsSilentDoesNotHoldUpTheNext(t *testing.T) {
	if !Aside(t) {
		return
	}
	p, forward := newUnevenPair(t)
	lost := p.Peer.Done()
	for _, message := range []string{`"session"`, `"transport"`} {
		forward.HoldAt(message)
		forward.Reset(fault.Any)
		Check(t, p.Peer.Notify(p.Ctx, nil))
	}
	WantPending(t, lost, "the peer's loss")
}

// The owner has installed the new link when its answer is held up, so a goodbye would end the session.
func TestARedialThatIsGivenUpAtItsLastStepLeavesTheSession(t *testing.T) {
	if !Aside(t) {
		return
	}
	p, forward := newUnevenPair(t)
	lost, redial := p.Reversed().Peer.Done(), forward.Connections()
	forward.HoldAt(`"setup"`)
	forward.Reset(fault.Any)
	Eventually(t, "the redial", func() bool { return forward.Connections() > redial })
	forward.SetTarget(Closing(t, Must(net.Listen("tcp", "127.0.0.1:0"))).Addr().String())
	Eventually(t, "the next", func() bool { return forward.Connections() > redial+1 })
	forward.Release(redial)
	time.Sleep(Pause)
	forward.SetTarget(p.Owner.Addr())
	forward.Cut(fault.Any)
	Check(t, p.Peer.Notify(p.Ctx, nil))
	WantPending(t, lost, "the peer's loss")
}

func TestALateRequestToComeBackDoesNotEndTheNewSession(t *testing.T) {
	if !Aside(t) {
		return
	}
	p, forward := newUnevenPair(t)
	forward.StallAfter(0)
	forward.HoldAt(`"returning"`)
	Await(t, p.Peer.Done(), "the peer to be lost")
	forward.StallAfter(-1)
	Eventually(t, "the peer to come back", func() bool { return p.Peer.Err() == nil })
	lost := p.Peer.Done()
	forward.Resume()
	time.Sleep(Pause)
	Check(t, p.Peer.Notify(p.Ctx, nil))
	WantPending(t, lost, "the peer's loss")
}

func TestAPeerIsClosedForGoodThoughTheGoodbyeIsOvertaken(t *testing.T) {
	for closer := range 2 {
		p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Hour})
		back := p.Reversed().Peer
		Check(t, errors.Join(p.Peer.Notify(p.Ctx, nil), back.Notify(p.Ctx, nil)))
		forward.Hold(fault.Any)
		Check(t, []*ferry.Peer{p.Peer, back}[closer].Close())
		again := Must(p.Initiator.Connect(p.Ctx, forward.Reroute(p.Owner.Ticket())))
		if again == p.Peer || p.Reversed().Peer == back {
			t.Fatal("a peer has come back")
		}
		WantError(t, []*ferry.Peer{back, p.Peer}[closer].Err(), ferry.ErrPeerLost, "closed its end")
	}
}

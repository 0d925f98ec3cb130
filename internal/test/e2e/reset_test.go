package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// These tests break TCP connections while both agents live.

func inClearAndUnderTLS(t *testing.T, test func(*testing.T, *conformance.Pair, *fault.Proxy)) {
	for name, config := range map[string]ferry.Config{"clear": {}, "tls": {TLS: Certified(trusted)}} {
		t.Run(name, func(t *testing.T) {
			p, forward := newProxiedPair(t, config)
			test(t, p, forward)
			Check(t, p.Peer.Err())
		})
	}
}

func TestCopiesOutliveResetsWithEveryByteInPlace(t *testing.T) {
	inClearAndUnderTLS(t, func(t *testing.T, p *conformance.Pair, forward *fault.Proxy) {
		const size, between = 16 << 20, 5 << 20
		lastLane := func(int) { forward.Reset(forward.Connections() - 1) }
		for round, sever := range []func(int){forward.Reset, forward.Cut, lastLane} {
			var breaks atomic.Int32
			var breakAgain func()
			breakAgain = func() {
				sever(fault.Any)
				if breaks.Add(1) < 4 {
					forward.After(between, breakAgain)
				} else {
					forward.Resume()
				}
			}
			want, theirs, mine := Noise(byte(round), size), make([]byte, size), make([]byte, size)
			remote, source := p.Remote(theirs), p.Remote(want)
			forward.After(between, breakAgain)
			write, read := p.Start(remote.All(), p.Local(want).All(), "whole"), p.Start(p.Local(mine).All(), source.All(), "")
			p.WantNotification("whole")
			WantBytes(t, theirs, want)
			Check(t, errors.Join(write.Wait(), read.Wait()))
			WantBytes(t, mine, want)
			p.WantNoNotification()
			if breaks.Load() != 4 || write.Stats().Bytes != size {
				t.Fatalf("after %d breaks: %+v", breaks.Load(), write.Stats())
			}
		}
	})
}

// The copies are started before the agents can know, as when a connection has died while idle.
func TestTheCopiesThatFindAConnectionDeadStillWork(t *testing.T) {
	inClearAndUnderTLS(t, func(t *testing.T, p *conformance.Pair, forward *fault.Proxy) {
		const size = 1 << 20
		for round := range byte(4) {
			side := p
			if round%2 == 1 {
				side = p.Reversed() // the side that cannot dial
			}
			theirs, mine := make([]byte, 8+size), make([]byte, size)
			remote, source, local := side.Remote(theirs), side.Remote(Noise(round, size)), side.Local(Noise(round, 8+size))
			forward.Hold(fault.Any)
			requests := []*ferry.Request{
				side.Start(remote.Range(0, 8), local.Range(0, 8), "piggybacked"),
				side.Start(remote.Range(0, 0), local.Range(0, 0), string(Noise(round, size))),
				side.Start(remote.Range(8, size), local.Range(8, size), "following"),
				side.Start(side.Local(mine).All(), source.All(), ""),
			}
			time.Sleep(Pause) // for them to leave
			forward.Reset(fault.Any)
			for _, request := range requests {
				Check(t, request.Wait())
			}
			for _, notification := range []string{"piggybacked", string(Noise(round, size)), "following"} {
				side.WantNotification(notification)
			}
			side.WantNoNotification()
			WantBytes(t, theirs, Noise(round, 8+size))
			WantBytes(t, mine, Noise(round, size))
		}
	})
}

// The reset comes at each point in turn of a write, its notification and its reply.
func TestAResetNeverRepeatsANotificationOrItsBytes(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Hour})
	resetAtEachPoint(t, p, forward)
	// This side has a new link first, and so has time to write before it hears what arrived.
	resetAtEachPoint(t, p.Reversed(), forward)
}

func resetAtEachPoint(t *testing.T, p *conformance.Pair, forward *fault.Proxy) {
	theirs := make([]byte, 8)
	remote, local := p.Remote(theirs), p.Local(Filled(1, 8))
	for n, whole := 1, false; !whole; n += 3 {
		Check(t, p.Peer.Notify(p.Ctx, nil)) // the link is up, and its credit has come
		p.WantNotification("")
		p.Drain()
		forward.StallAfter(n)
		request := p.Start(remote.All(), local.All(), fmt.Sprint(n))
		Eventually(t, "the stall", func() bool { whole, _ = request.Poll(); return whole || forward.Stalled() })

		// The owner reuses the memory as soon as it is notified.
		notified := Begin(func() error {
			notification, err := p.Owner.NextNotification(p.Ctx)
			if err == nil && (string(notification.Data) != fmt.Sprint(n) || theirs[0] != 1) {
				err = fmt.Errorf("got %q and %v", notification.Data, theirs)
			}
			clear(theirs)
			return err
		})
		time.Sleep(time.Millisecond)
		forward.Reset(fault.Any)
		forward.Resume()
		Check(t, errors.Join(request.Wait(), <-notified))
		p.Drain()
		p.WantNoNotification()
		WantBytes(t, theirs, make([]byte, 8))
	}
}

func TestAWriteOnAnOldConnectionNeverOverwritesOneOnTheNew(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Hour})
	theirs := make([]byte, 8)
	remote := p.Remote(theirs)
	forward.Hold(fault.Any)
	first := p.Start(remote.All(), p.Local(Filled(1, 8)).All(), "")
	Eventually(t, "the write to leave", func() bool { return forward.Holding(0) })
	Check(t, first.Close())
	forward.ResetDialer(fault.Any)
	Check(t, p.Copy(remote.All(), p.Local(Filled(2, 8)).All()))
	forward.Release(0) // the old link's first lane
	time.Sleep(Pause)
	p.Drain()
	WantBytes(t, theirs, Filled(2, 8))
}

func TestANewConnectionWaitsForAWriteThatTheOldOneLeftInAStore(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Hour})
	slow, entered, unblock := conformance.BlockedStore(t, 8)
	_, remote := p.Share(Must(p.Owner.Attach(slow)).All())
	first := p.Start(remote.All(), p.Local(Filled(1, 8)).All(), "")
	Await(t, entered, "the store to be called")
	Check(t, first.Close())
	forward.Reset(fault.Any)
	second := p.Start(remote.All(), p.Local(Filled(2, 8)).All(), "")
	time.Sleep(Pause) // for a redial
	WantPending(t, entered, "the later write")
	unblock()
	Check(t, second.Wait())
	WantBytes(t, Must(io.ReadAll(io.NewSectionReader(slow, 0, 8))), Filled(2, 8))
}

func TestAnUnacknowledgedTransferEndsThoughTheQueueIsFull(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Hour})
	// A receiver that has never taken one says so on each link, which would serve as well.
	Check(t, p.Peer.Notify(p.Ctx, nil))
	Must(p.Owner.NextNotification(p.Ctx))
	for _, size := range []int{4 << 20, 4<<20 - 256} { // which leaves room for one empty message
		Check(t, p.Peer.Notify(p.Ctx, make([]byte, size)))
	}
	p.Drain()
	forward.StallAfter(16) // its frame, and not the reply
	last := Begin(func() error { return p.Peer.Notify(p.Ctx, nil) })
	Eventually(t, "the stall", forward.Stalled)
	time.Sleep(Pause)
	forward.Reset(fault.Any)
	forward.Resume()
	Check(t, Await(t, last, "the transfer"))
}

func TestARedialThatIsCutAtItsVeryEndIsMadeAgain(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Hour})
	remote, local := p.Remote(make([]byte, 8)), p.Local(make([]byte, 8))
	setUp := forward.Passed() // a redial takes about as many bytes
	for n := setUp - 250; n < setUp; n += 5 {
		first, cut := forward.Connections(), make(chan struct{})
		forward.After(n, func() {
			forward.Cut(first)
			forward.Resume()
			close(cut)
		})
		forward.Reset(fault.Any)
		Eventually(t, "the cut, and then a copy", func() bool {
			Check(t, p.Copy(remote.All(), local.All()))
			select {
			case <-cut:
				return p.Copy(remote.All(), local.All()) == nil
			default:
				return false
			}
		})
	}
}

func TestATransferIsNotTriedForEverOnLinksThatKeepBreaking(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Hour})
	const size = 400 << 10 // one chunk
	remote, local := p.Remote(make([]byte, size)), p.Local(make([]byte, size))
	var breakMidway func()
	breakMidway = func() {
		forward.After(size/2, breakMidway)
		forward.Reset(fault.Any)
	}
	forward.After(size/2, breakMidway)
	WantError(t, p.Copy(remote.All(), local.All()), ferry.ErrPeerLost, "connection broke")
	forward.Resume()
	conformance.WantEvent(t, p.Owner, ferry.PeerJoined, "initiator")
	WantError(t, conformance.WantEvent(t, p.Owner, ferry.CopyFailed, "initiator").Err, nil, "connection broke")
	Check(t, p.Copy(remote.All(), local.All()))
}

func TestARefusedNotificationIsNotTakenForDeliveredAfterAReset(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Hour})
	share, closed := p.Share(Must(p.Owner.Register(make([]byte, 8))).All())
	open, local := p.Remote(make([]byte, 8)), p.Local(make([]byte, 8))
	Check(t, share.Close())
	p.Drain()
	before := forward.Passed()
	Check(t, p.Start(open.All(), local.All(), "0").Wait())
	p.WantNotification("0")
	const replySize = 16
	forward.StallAfter(forward.Passed() - before - replySize)
	refused := p.Start(closed.All(), local.All(), "1")
	Eventually(t, "the stall", forward.Stalled)
	time.Sleep(Pause)
	forward.Reset(fault.Any)
	forward.Resume()
	WantError(t, refused.Wait(), ferry.ErrRevoked)
	p.WantNoNotification()
}

func TestAReportOfAFailureSurvivesResetsAndComesOnce(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Hour})
	remote, local := p.Remote(make([]byte, 8)), p.Local(make([]byte, 8))
	conformance.WantEvent(t, p.Owner, ferry.PeerJoined, "initiator")
	fail := func(notification string) {
		WantError(t, p.Initiator.Copy(Cancelled(), remote.All(), local.All(), ferry.CopyOptions{Notify: []byte(notification)}), nil)
	}
	wantReport := func(notification string) {
		t.Helper()
		if event := conformance.WantEvent(t, p.Owner, ferry.CopyFailed, "initiator"); string(event.Notify) != notification {
			t.Fatalf("got %+v, want %q", event, notification)
		}
	}
	p.Drain()

	// The report arrives, and its answer does not.
	const reportSize = 8 + 8 + 28 + len("1") + len("context canceled")
	forward.StallAfter(reportSize)
	fail("1")
	wantReport("1")
	forward.Reset(fault.Any)
	forward.Resume()
	fail("2")
	wantReport("2")
}

func TestAConnectThatIsCutAtAnyPointTriesAgainAndLeavesNothingBehind(t *testing.T) {
	if !Aside(t) {
		return
	}
	config := tcpOnly()
	config.PeerTimeout = time.Second // an acceptor that has the link waits this long for a redial
	for _, config.TLS = range []*tls.Config{nil, Certified(trusted)} {
		owner, dialer := newAgent(t, "owner", config), newAgent(t, "dialer", config)
		forward := newProxy(t, owner.Addr())
		idle := leaktest.Take()
		connect := func() error {
			peer, err := dialer.Connect(Context(t), forward.Reroute(owner.Ticket()))
			if err == nil {
				err = peer.Close()
			}
			return err
		}
		Check(t, connect())
		var cuts atomic.Int32
		total := forward.Passed()
		for n := 1; n < total; n += total / 60 {
			forward.After(n, func() {
				cuts.Add(1)
				forward.Cut(fault.Any)
				forward.Resume()
			})
			Check(t, connect())
			forward.Resume()
		}
		Check(t, errors.Join(idle.Await(), connect()))
		if cuts.Load() < 40 {
			t.Fatalf("only %d attempts were cut", cuts.Load())
		}
	}
}

package ferry_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/conformance"
	"github.com/ferry-xfer/ferry/internal/fault"
	"github.com/ferry-xfer/ferry/internal/leaktest"
	. "github.com/ferry-xfer/ferry/internal/testkit"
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

func TestAResetFailsWhatIsUnderWayAndTheTargetIsTold(t *testing.T) {
	inClearAndUnderTLS(t, func(t *testing.T, p *conformance.Pair, forward *fault.Proxy) {
		const size = 2 << 20
		theirs := make([]byte, size)
		remote, doomed := p.Remote(theirs), p.Local(Filled(9, size))
		conformance.WantEvent(t, p.Owner, ferry.PeerJoined, "initiator")
		lastLane := func(int) { forward.Reset(forward.Connections() - 1) }
		for round, sever := range []func(int){forward.Reset, forward.Cut, lastLane} {
			request := p.Start(remote.Strided(0, size, 0, 1<<20), doomed.Strided(0, size, 0, 1<<20), "never")
			Eventually(t, "progress", func() bool { return request.Stats().Bytes > 0 })
			sever(fault.Any)
			WantError(t, request.Wait(), ferry.ErrPeerLost, "connection broke")

			Check(t, p.Start(remote.All(), p.Local(Noise(byte(round), size)).All(), "again").Wait())
			p.WantNotification("again")
			WantBytes(t, theirs, Noise(byte(round), size))
			event := conformance.WantEvent(t, p.Owner, ferry.CopyFailed, "initiator")
			if WantError(t, event.Err, nil, "connection broke"); string(event.Notify) != "never" {
				t.Fatalf("got %+v", event)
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
				side.Start(remote.Range(0, 8), local.Range(0, 8), "riding"),
				side.Start(remote.Range(0, 0), local.Range(0, 0), string(Noise(round, size))),
				side.Start(remote.Range(8, size), local.Range(8, size), "following"),
				side.Start(side.Local(mine).All(), source.All(), ""),
			}
			time.Sleep(Pause) // for them to leave
			forward.Reset(fault.Any)
			for _, request := range requests {
				Check(t, request.Wait())
			}
			for _, note := range []string{"riding", string(Noise(round, size)), "following"} {
				side.WantNotification(note)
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
	outcomes := make(map[bool]int)
	for n, whole := 1, false; !whole; n += 3 {
		Check(t, p.Peer.Notify(p.Ctx, nil)) // the link is up, and its credit has come
		p.WantNotification("")
		p.Settle()
		forward.StallAfter(n)
		request := p.Start(remote.All(), local.All(), fmt.Sprint(n))
		Eventually(t, "the stall", func() bool { whole, _ = request.Poll(); return whole || forward.Stalled() })

		// The owner reuses the memory as soon as it is notified.
		notified := Begin(func() error {
			note, err := p.Owner.NextNotification(p.Ctx)
			if err == nil && (string(note.Data) != fmt.Sprint(n) || theirs[0] != 1) {
				err = fmt.Errorf("got %q and %v", note.Data, theirs)
			}
			clear(theirs)
			return err
		})
		time.Sleep(time.Millisecond)
		forward.Reset(fault.Any)
		forward.Resume()
		err := request.Wait()
		if outcomes[err == nil]++; err != nil {
			WantError(t, err, ferry.ErrPeerLost)
			Check(t, p.Peer.Notify(p.Ctx, nil))
			// It may have been cut off between its head and its bytes, and then nothing comes.
			if err := <-notified; err == nil {
				p.WantNotification("")
			} else {
				WantError(t, err, nil, `got ""`)
			}
		} else {
			Check(t, <-notified)
		}
		p.Settle()
		p.WantNoNotification()
		WantBytes(t, theirs, make([]byte, 8))
	}
	if outcomes[true] == 0 || outcomes[false] == 0 {
		t.Fatalf("the resets missed either side of the notification: %v", outcomes)
	}
}

func TestAWriteOnAnOldConnectionNeverLandsOverOneOnTheNew(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Hour})
	theirs := make([]byte, 8)
	remote := p.Remote(theirs)
	forward.Hold(fault.Any)
	first := p.Start(remote.All(), p.Local(Filled(1, 8)).All(), "")
	Eventually(t, "the write to leave", func() bool { return forward.Holding(1) })
	Check(t, first.Close())
	forward.Strand(fault.Any)
	Check(t, p.Copy(remote.All(), p.Local(Filled(2, 8)).All()))
	forward.Release(1) // the old link's first lane
	time.Sleep(Pause)
	p.Settle()
	WantBytes(t, theirs, Filled(2, 8))
}

func TestANewConnectionWaitsForAWriteThatTheOldOneLeftInAStore(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Hour})
	slow, entered, unblock := conformance.BlockedStore(t, 8)
	_, remote := p.Lend(Must(p.Owner.Attach(slow)).All())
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

func TestARunInDoubtEndsThoughTheQueueIsFull(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Hour})
	for _, size := range []int{4 << 20, 4<<20 - 256} { // which leaves room for one empty message
		Check(t, p.Peer.Notify(p.Ctx, make([]byte, size)))
	}
	p.Settle()
	forward.StallAfter(16) // its frame, and not the reply
	last := Begin(func() error { return p.Peer.Notify(p.Ctx, nil) })
	Eventually(t, "the stall", forward.Stalled)
	time.Sleep(Pause)
	forward.Reset(fault.Any)
	forward.Resume()
	if err := Await(t, last, "the run"); err != nil { // it succeeds if the owner never got to the frame
		WantError(t, err, ferry.ErrPeerLost)
	}
}

func TestARedialThatIsCutAtItsVeryEndIsMadeAgain(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Hour})
	remote, local := p.Remote(make([]byte, 8)), p.Local(make([]byte, 8))
	setUp := forward.Passed() // a redial takes about as many bytes
	for n := setUp - 250; n < setUp; n += 5 {
		first, cut := forward.Connections(), make(chan struct{})
		forward.After(n, func() {
			forward.Cut(first) // the one that sets the link up, while the new lanes live
			forward.Resume()
			close(cut)
		})
		forward.Reset(fault.Any)
		Eventually(t, "the cut, and then a copy", func() bool {
			_ = p.Copy(remote.All(), local.All()) // it may see two breaks
			Check(t, p.Peer.Err())
			select {
			case <-cut:
				return p.Copy(remote.All(), local.All()) == nil
			default:
				return false
			}
		})
	}
}

func TestARunIsNotTriedForEverOnLinksThatKeepBreaking(t *testing.T) {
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
	Check(t, p.Copy(remote.All(), local.All()))
}

func TestAReportOfAFailureSurvivesResetsAndComesOnce(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{PeerTimeout: time.Hour})
	remote, local := p.Remote(make([]byte, 8)), p.Local(make([]byte, 8))
	conformance.WantEvent(t, p.Owner, ferry.PeerJoined, "initiator")
	fail := func(note string) {
		WantError(t, p.Initiator.Copy(Cancelled(), remote.All(), local.All(), ferry.CopyOptions{Notify: []byte(note)}), nil)
	}
	wantReport := func(note string) {
		t.Helper()
		if event := conformance.WantEvent(t, p.Owner, ferry.CopyFailed, "initiator"); string(event.Notify) != note {
			t.Fatalf("got %+v, want %q", event, note)
		}
	}
	p.Settle()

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

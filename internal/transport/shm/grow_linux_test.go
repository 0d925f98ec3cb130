package shm

import (
	"io"
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/clofork"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memfd"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
)

func TestOnlyAHostWithCoresToSpareHasBulkLanes(t *testing.T) {
	for cores, want := range map[float64]int{0.5: 0, 2: 0, 7.9: 0, 8: 2, 32: 8, 224: 16} {
		if got := bulkLanesFor(cores); got != want {
			t.Errorf("%v cores: got %d lanes, want %d", cores, got, want)
		}
	}
}

// A groupSetup has no use for bulk lanes.
type groupSetup struct{ fakeSetup }

func (groupSetup) WantsBulkLanes() bool { return false }

// linkOf returns both ends of a link that has room for two bulk lanes, if both set-ups want them.
func linkOf(t *testing.T, dialer, acceptor transport.Setup) (near, far *transport.Link) {
	leaktest.During(t)
	realQuota := quota
	quota = func() float64 { return 8 }
	defer func() { quota = realQuota }()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(12))
	listener := Must(Transport{}.Listen(acceptor))
	defer listener.Close()
	accepted := Begin(func() (err error) {
		far, err = listener.Accept(t.Context())
		return err
	})
	near = Must(Transport{}.Dial(t.Context(), dialer, listener.Address()))
	Check(t, Await(t, accepted, "the acceptor"))
	t.Cleanup(near.Close)
	t.Cleanup(far.Close)
	return near, far
}

// growable returns a link whose acceptor passes its new lanes on. Its notifier calls wake.
func growable(t *testing.T, wake func()) (near, far *transport.Link, added <-chan transport.Lane) {
	near, far = linkOf(t, fakeSetup{}, fakeSetup{})
	lanes := make(chan transport.Lane, 4)
	t.Cleanup(far.Grower.Accept(func(l transport.Lane) { lanes <- l }, nil))
	far.Lanes[0].OnReady(wake)
	return near, far, lanes
}

func wantFrameToPass(t *testing.T, from, to transport.Lane) {
	t.Helper()
	Check(t, from.Send(&transport.Frame{Head: []byte("a head..")}))
	if head, _, err := to.Next(); string(head) != "a head.." {
		t.Fatalf("got %q and %v", head, err)
	}
}

func wantALaneToBeAdded(t *testing.T, near *transport.Link, added <-chan transport.Lane) {
	t.Helper()
	ours := Must(near.Grower.Dial(Context(t)))
	defer ours.Close()
	theirs := Await(t, added, "the acceptor's lane")
	defer theirs.Close()
	wantFrameToPass(t, ours, theirs)
	wantFrameToPass(t, theirs, ours)
}

func TestALinkCannotGrowUnlessBothEndsWantItTo(t *testing.T) {
	for _, setups := range [][2]transport.Setup{{groupSetup{}, fakeSetup{}}, {fakeSetup{}, groupSetup{}}} {
		if near, far := linkOf(t, setups[0], setups[1]); near.Grower != nil || far.Grower != nil {
			t.Fatalf("the ends are %+v and %+v", near, far)
		}
	}
}

func TestALinkGrowsToItsLimitAndNoFurther(t *testing.T) {
	near, far, added := growable(t, func() {})
	if near.MaxLanes != 3 || far.MaxLanes != 3 || !near.Grower.Dials() || far.Grower.Dials() {
		t.Fatalf("the ends are %+v and %+v", near, far)
	}
	wantALaneToBeAdded(t, near, added)
	wantALaneToBeAdded(t, near, added)
	WantError(t, ErrOf(near.Grower.Dial(Context(t))), errs.ErrLimit)
	near.Grower.(*grower).room.Add(1) // as a dialer that breaks the rules
	WantError(t, ErrOf(near.Grower.Dial(Context(t))), nil)
	wantFrameToPass(t, near.Lanes[0], far.Lanes[0])
}

func TestALaneIsAddedWhileTheNotifierIsThePoller(t *testing.T) {
	polling := make(chan struct{}, 1)
	near, far, added := growable(t, func() {
		select {
		case polling <- struct{}{}:
		default:
		}
		<-t.Context().Done()
	})
	near.Lanes[0].(*lane).ringDoorbell()
	Await(t, polling, "the notifier")
	dialed := Begin(func() error {
		l, err := near.Grower.Dial(t.Context())
		if err == nil {
			l.Close()
		}
		return err
	})
	Eventually(t, "the offer", func() bool { return far.Lanes[0].(*lane).rx.control.offered.Load() != 0 })
	wantFrameToPass(t, near.Lanes[0], far.Lanes[0])
	Await(t, added, "the acceptor's lane").Close()
	Check(t, Await(t, dialed, "the dialer's"))
}

func TestABulkLanesEndIsLeftToTheFirstLaneToReport(t *testing.T) {
	near, _, added := growable(t, func() {})
	Must(near.Grower.Dial(Context(t))).Close()
	theirs := Await(t, added, "the acceptor's lane").(*lane)
	defer theirs.Close()
	theirs.OnReady(func() {})
	theirs.notifier.Wait()
	_, _, err := theirs.Next()
	Check(t, err)
}

// offerByHand passes descriptors as Dial does.
func offerByHand(t *testing.T, near *transport.Link, fds ...int) {
	_, _, err := near.Lanes[0].(*lane).conn.WriteMsgUnix(oneByte, unix.UnixRights(fds...), nil)
	Check(t, err)
}

func socketPair(kind int) (ours *net.UnixConn, theirs int) {
	pair := Must(unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0))
	return Must(clofork.Adopt(pair[0])).(*net.UnixConn), pair[1]
}

func TestABadOfferLeavesTheLinkAsItWas(t *testing.T) {
	near, far, added := growable(t, func() {})
	awaitRoom := func() {
		Eventually(t, "the room to be given back", func() bool { return far.Grower.(*grower).room.Load() == 2 })
	}
	for _, c := range []struct{ kind, copies int }{{unix.SOCK_STREAM, 2}, {unix.SOCK_STREAM, 100}, {unix.SOCK_SEQPACKET, 1}} {
		ours, theirs := socketPair(c.kind)
		fds := make([]int, c.copies)
		for i := range fds {
			fds[i] = theirs
		}
		offerByHand(t, near, fds...)
		memfd.Close(theirs)
		Check(t, ours.SetDeadline(time.Now().Add(Patience)))
		WantError(t, ErrOf(ours.Read(make([]byte, 1))), io.EOF)
		Check(t, ours.Close())
		awaitRoom()
	}
	pipe, other, err := os.Pipe()
	Check(t, err)
	offerByHand(t, near, int(other.Fd()))
	Check(t, other.Close())
	Must(io.ReadAll(Closing(t, pipe)))
	awaitRoom()

	ours, theirs := socketPair(unix.SOCK_STREAM)
	offerByHand(t, near, theirs)
	memfd.Close(theirs)
	unconfirmed := &lane{conn: ours}
	Check(t, unconfirmed.exchangeRings(0))
	unconfirmed.Close()

	awaitRoom()
	WantPending(t, added, "a lane")
	wantALaneToBeAdded(t, near, added)
}

func TestADialerThatStallsOnABlockingSocketDoesNotHoldUpTheLinksEnd(t *testing.T) {
	near, far := linkOf(t, fakeSetup{}, fakeSetup{})
	stop := far.Grower.Accept(nil, nil)
	far.Lanes[0].OnReady(func() {})
	ours, theirs := socketPair(unix.SOCK_STREAM)
	defer memfd.Close(theirs)
	stalled := &lane{conn: ours}
	defer stalled.Close()
	offerByHand(t, near, theirs)
	ring := Must(createRing())
	defer memfd.Close(ring)
	memfd.Close(Must(memfd.Receive(ours, make([]byte, probeSize))))
	time.Sleep(Pause) // until it waits for this end's
	Check(t, unix.SetNonblock(theirs, false))
	Check(t, memfd.Send(ours, make([]byte, probeSize), ring))
	Must(ours.Read(make([]byte, 1)))
	time.Sleep(Pause) // until it is in its read
	Check(t, Await(t, Begin(func() error { stop(); return nil }), "the acceptor to stop"))
}

func TestADoorbellAllocatesNothingOnALinkThatCanGrow(t *testing.T) {
	near, far := linkOf(t, fakeSetup{}, fakeSetup{})
	reader, socket := far.Grower.(*grower).newReader(), near.Lanes[0].(*lane).conn
	if n := testing.AllocsPerRun(20, func() {
		_, _ = socket.Write(oneByte)
		_ = reader.await()
	}); n != 0 {
		t.Fatalf("it allocates %v times", n)
	}
}

package kernel_test

import (
	"context"
	"math"
	"runtime"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	kr "github.com/ferry-xfer/ferry/internal/driver/kernelring"
	"github.com/ferry-xfer/ferry/internal/test/abitest"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/kernel"
)

func TestTheLayoutIsTheHeaders(t *testing.T) {
	var c abitest.Claims
	c.Struct("ferry_kernel_ring", kr.Descriptor{})
	c.Struct("ferry_kernel_result", kr.Result{})
	c.Struct("ferry_kernel_command", struct {
		Serial                      uint64
		Operation, Signal, Dst, Src uint32
		DstOffset, SrcOffset, Size  uint64
		_                           [2]uint64
	}{})
	for name, value := range map[string]any{
		"KERNEL_LAYOUT": kr.Layout, "KERNEL_SIGNALS": kr.Signals, "KERNEL_FIRST_SIGNAL": kr.FirstSignal, "NO_DEVICE": kernel.NoDevice,
		"KERNEL_START": kr.Start, "KERNEL_PUT": kr.Put, "KERNEL_OPEN": kr.Open, "KERNEL_STOPPING": kr.Stopping, "KERNEL_STOPPED": kr.Stopped,
		"OK": kr.OK, "PENDING": kr.Pending, "CLOSED": kr.Closed, "RANGE": kr.Range, "DENIED": kr.Denied, "NOT_FOUND": kr.NotFound,
		"REVOKED": kr.Revoked, "PEER_LOST": kr.PeerLost, "ACTIVE": kr.Active, "LIMIT": kr.Limit, "BAD_HANDLE": kr.BadHandle,
		"INVALID": kr.Invalid, "FAILED": kr.Failed,
	} {
		c.Equal("FERRY_"+name, value)
	}
	c.Check(t, []string{"ferry_kernel.h"}, "-I", headers)
}

// exchange has many threads go round a small ring many times. Each put has bytes of its own, and a signal.
func exchange(t *testing.T, config func() ferry.Config) {
	const threads, each, size = 8, 40, 1000
	l := newLink(t, config, 4)
	sent, received := Noise(1, threads*each*size), make([]byte, threads*each*size)
	src, dst := l.sender.region(l.Local(sent)), l.sender.region(l.Remote(received))
	var all sync.WaitGroup
	for thread := range uint64(threads) {
		all.Go(func() {
			var serials []uint64
			for i := range uint64(each) {
				at := (thread*each + i) * size
				serials = append(serials, l.sender.put(dst, at, src, at, size, l.raised))
			}
			for _, serial := range serials {
				l.sender.want(serial, kr.OK)
			}
		})
	}
	l.receiver.wantSignal(l.awaited, threads*each, kr.OK)
	all.Wait()
	l.receiver.wantSignal(l.awaited, threads*each+1, kr.Pending)

	back := make([]byte, len(sent))
	l.sender.want(l.sender.put(l.sender.region(l.Local(back)), 0, dst, 0, uint64(len(back)), 0), kr.OK)
	Check(t, l.Owner.Close()) // which the race detector sees, unlike the order that C keeps
	Check(t, l.sender.Close())
	WantBytes(t, received, sent)
	WantBytes(t, back, sent)
}

func TestManyThreadsGoRoundASmallRing(t *testing.T) {
	t.Run("tcp", func(t *testing.T) { exchange(t, byTCP) })
	if runtime.GOOS == "linux" {
		t.Run("shm", func(t *testing.T) { exchange(t, by(ferry.Shm())) })
	}
}

func TestAPreparedRequestIsStartedAgainAndAgain(t *testing.T) {
	l := newLink(t, byTCP, 0)
	sent, received := Noise(1, 4<<20), make([]byte, 4<<20)
	request := Must(l.Initiator.Prepare(l.Remote(received).All(), l.Local(sent).Blocks(4096)))
	h := Must(l.sender.AddRequest(request, []byte("sent")))
	for i := range uint64(3) {
		l.sender.want(l.sender.start(h, l.raised), kr.OK)
		l.receiver.wantSignal(l.awaited, i+1, kr.OK)
		l.WantNotification("sent")
	}
	WantBytes(t, received, sent)
	Check(t, request.Close())
	l.sender.want(l.sender.start(h, 0), kr.Closed)
}

func TestARequestThatIsUnderWayIsActive(t *testing.T) {
	l := newLink(t, byTCP, 0)
	store, entered, unblock := conformance.BlockedStore(t, 8)
	h := Must(l.sender.AddRequest(Must(l.Initiator.Prepare(Must(l.Initiator.Attach(store)).All(), l.Local(make([]byte, 8)).All())), nil))
	first := l.sender.start(h, 0)
	Await(t, entered, "the write")
	l.sender.want(l.sender.start(h, 0), kr.Active)
	if got := l.sender.wait(first, time.Millisecond); got != kr.Pending {
		t.Errorf("the first has status %d", got)
	}
	unblock()
	l.sender.want(first, kr.OK)
}

// A second start would replace the result of the first, which has ended but which the proxy has yet to poll.
func TestARequestIsActiveByAnyOfItsHandles(t *testing.T) {
	l := newLink(t, byTCP, 0)
	r, request := l.sender, Must(l.Initiator.Prepare(l.Local(make([]byte, 8)).All(), l.Local(make([]byte, 8)).All()))
	a, b := Must(r.AddRequest(request, nil)), Must(r.AddRequest(request, nil))
	serials := &(*kr.Descriptor)(unsafe.Pointer(&hostmem.MappedAt(r.Pointer(), kr.DescriptorSize)[0])).Serials
	serials.Store(1) // the second is written first, so that the proxy takes them together
	second := r.start(b, 0)
	serials.Store(0)
	r.want(r.start(a, 0), kr.OK)
	r.want(second, kr.Active)
}

func TestTheHostChecksEachCommand(t *testing.T) {
	l := newLink(t, byTCP, 0)
	r, memory := l.sender, make([]byte, 100)
	src, dst := r.region(l.Local(Filled(1, 100))), r.region(l.Remote(memory))
	request := Must(r.AddRequest(Must(l.Initiator.Prepare(ferry.List{}, ferry.List{})), nil))
	removed, closing := r.region(l.Local(make([]byte, 100))), l.Local(make([]byte, 100))
	closed, foreign := r.region(closing), r.region(Must(l.Owner.Register(make([]byte, 100))))
	share, ending := l.Share(Must(l.Owner.Register(memory)).All())
	revoked := r.region(ending)
	readOnly := r.region(Must(l.Peer.Open(l.Ctx, Must(l.Owner.Share(Must(l.Owner.Register(memory)).All(), ferry.ShareOptions{Access: ferry.Read})).Name())))
	Check(t, r.Remove(removed))
	Check(t, closing.Close())
	Check(t, share.Close())
	Check(t, r.Err())

	r.want(r.put(dst, 93, src, 0, 8, 0), kr.Range)
	r.want(r.put(dst, 0, src, 101, 0, 0), kr.Range)
	r.want(r.put(dst, math.MaxUint64, src, 0, 2, 0), kr.Range)
	r.want(r.put(dst, 1, src, 1, math.MaxUint64, 0), kr.Range)
	r.want(r.put(dst, 0, dst, 8, 8, 0), kr.Range)
	r.want(r.put(dst, 0, foreign, 0, 8, 0), kr.Range)
	for _, bad := range []kernel.Handle{0, request, removed, l.raised, l.awaited, math.MaxUint32} {
		r.want(r.put(dst, 0, bad, 0, 8, 0), kr.BadHandle)
		r.want(r.put(bad, 0, src, 0, 8, 0), kr.BadHandle)
	}
	r.want(r.put(dst, 0, src, 0, 8, src), kr.BadHandle)
	r.want(r.start(src, 0), kr.BadHandle)
	r.want(r.call("post", 99), kr.Invalid)
	r.want(0, kr.Invalid)
	r.want(r.put(dst, 0, closed, 0, 8, 0), kr.Closed)
	r.want(r.put(revoked, 0, src, 0, 8, 0), kr.Revoked)
	r.want(r.put(readOnly, 0, src, 0, 8, 0), kr.Denied)
	r.want(r.put(dst, 100, src, 100, 0, 0), kr.OK)
	for _, bad := range []kernel.Handle{0, src, l.awaited + 1, math.MaxUint32} {
		l.receiver.wantSignal(bad, 1, kr.BadHandle)
	}
	WantBytes(t, memory, make([]byte, 100))
	WantError(t, r.Err(), ferry.ErrRange, "command 1", "dst: 8 bytes at offset 93 do not lie in a region of 100")
	WantError(t, r.Remove(removed), ferry.ErrNotFound)
	WantError(t, r.Remove(l.raised), ferry.ErrNotFound)
}

func TestABadPutAmongGoodOnesFailsAlone(t *testing.T) {
	l := newLink(t, byTCP, 0)
	src, dst := l.sender.region(l.Local(make([]byte, 8))), l.sender.region(l.Remote(make([]byte, 8)))
	producer := kr.NewProducer(l.sender.Pointer()) // which is fast enough for the proxy to find many at once
	for i := range uint64(900) {
		producer.Post(kr.Command{Operation: kr.Put, Dst: uint32(dst), Src: uint32(src), DstOffset: i % 10, Size: min(i%10, 1)})
	}
	for i := range uint64(900) {
		l.sender.want(i+1, map[bool]kr.Status{true: kr.Range}[i%10 >= 8])
	}
}

func TestAFailureOutlastsItsSlot(t *testing.T) {
	l := newLink(t, byTCP, 2)
	r, h := l.sender, l.sender.region(l.Local(make([]byte, 8)))
	bad, good := r.put(h, 9, h, 0, 0, 0), r.put(h, 0, h, 4, 4, 0)
	for range 10 {
		r.want(r.put(h, 0, h, 4, 4, 0), kr.OK)
	}
	r.want(bad, kr.Range)
	r.want(good, kr.OK)
	if producer := kr.NewProducer(r.Pointer()); producer.Wait(bad) != kr.Range || producer.Wait(good) != kr.OK {
		t.Error("the producer in Go disagrees")
	}
}

func TestStoppingEndsEveryWait(t *testing.T) {
	l := newLink(t, byTCP, 2)
	r, src := l.sender, l.sender.region(l.Local(make([]byte, 8)))
	own := Must(r.NewSignal("own", l.Peer))
	dst, entered, unblock := l.stuck(t)
	var threads sync.WaitGroup
	for range 6 { // most of which find the ring full
		threads.Go(func() { r.want(r.put(dst, 0, src, 0, 8, l.raised), kr.Closed) })
	}
	threads.Go(func() { r.wantSignal(own, 1, kr.Closed) })
	Await(t, entered, "the write")
	r.Stop()
	threads.Wait()
	unblock()
	l.receiver.wantSignal(l.awaited, 1, kr.Revoked)
	r.want(r.put(src, 0, src, 4, 4, 0), kr.Closed)
	Check(t, r.Err())
	WantError(t, ErrOf(r.AddRegion(l.Local(nil))), ferry.ErrClosed, "stopped")
	WantError(t, ErrOf(r.NewSignal("late", l.Peer)), ferry.ErrClosed, "stopped")
	WantError(t, ErrOf(r.OpenSignal(l.Ctx, l.Peer, "late")), ferry.ErrClosed, "stopped")
}

func TestTheAgentMayCloseFirst(t *testing.T) {
	l := newLink(t, byTCP, 0)
	src, dst := l.sender.region(l.Local(make([]byte, 8))), l.sender.region(l.Remote(make([]byte, 8)))
	own := Must(l.sender.NewSignal("own", l.Peer))
	Check(t, l.Initiator.Close())
	l.sender.want(l.sender.put(dst, 0, src, 0, 8, l.raised), kr.Closed)
	l.sender.wantSignal(own, 1, kr.Closed)
	l.receiver.wantSignal(l.awaited, 1, kr.PeerLost)
}

func TestBadOptions(t *testing.T) {
	agent := conformance.NewAgent(t, "a", byTCP())
	WantError(t, ErrOf(kernel.NewRing(agent, kernel.Options{Slots: -1})), ferry.ErrRange, "negative")
	WantError(t, ErrOf(kernel.NewRing(agent, kernel.Options{Spin: -1})), ferry.ErrRange, "negative")
	WantError(t, ErrOf(kernel.NewRing(agent, kernel.Options{Slots: 1<<16 + 1})), ferry.ErrLimit, "65536")
}

func TestASignalFollowsTheBytesOfAllEarlierCommands(t *testing.T) {
	l := newLink(t, byTCP, 0)
	r, src, quick := l.sender, l.sender.region(l.Local(make([]byte, 8))), l.sender.region(l.Local(make([]byte, 8)))
	slow, entered, unblock := l.stuck(t)
	r.put(slow, 0, src, 0, 8, l.raised)
	second := r.put(quick, 0, src, 0, 8, l.raised)
	Await(t, entered, "the write")
	r.want(r.put(quick, 0, src, 0, 8, 0), kr.OK) // one with no signal waits for neither
	l.receiver.wantSignal(l.awaited, 1, kr.Pending)
	unblock()
	r.want(second, kr.OK)
	if got := l.receiver.waitSignal(l.awaited, 2, 0); got != kr.OK {
		t.Errorf("once its commands are done, the signal has status %d", got)
	}
}

func TestASignalEndsWithAFailedCommand(t *testing.T) {
	l := newLink(t, byTCP, 0)
	r, src, dst := l.sender, l.sender.region(l.Local(make([]byte, 8))), l.sender.region(l.Remote(make([]byte, 8)))
	good, bad, later := r.put(dst, 0, src, 0, 8, l.raised), r.put(dst, 1, src, 0, 8, l.raised), r.put(dst, 0, src, 0, 8, l.raised)
	r.want(good, kr.OK)
	r.want(bad, kr.Range)
	r.want(later, kr.Revoked)
	l.receiver.wantSignal(l.awaited, 2, kr.Revoked)
	l.receiver.wantSignal(l.awaited, 1, kr.OK)
	r.want(r.put(dst, 0, src, 0, 8, 0), kr.OK)
}

func TestASignalEndsWithEitherRing(t *testing.T) {
	l := newLink(t, byTCP, 0)
	Check(t, l.sender.Close())
	l.receiver.wantSignal(l.awaited, 1, kr.Revoked)

	l = newLink(t, byTCP, 0)
	h := l.sender.region(l.Local(nil))
	Check(t, l.receiver.Close())
	l.sender.want(l.sender.put(h, 0, h, 0, 0, l.raised), kr.Revoked)
}

func TestASignalHasOneNameAndOneSender(t *testing.T) {
	l := newLink(t, byTCP, 0)
	from := l.Owner.Peers()[0]
	WantError(t, ErrOf(l.receiver.NewSignal("s", from)), ferry.ErrExists, `"s"`)
	WantError(t, ErrOf(newRing(t, l.Initiator, 0).OpenSignal(l.Ctx, l.Peer, "s")), ferry.ErrDenied, "opened already")
	h := l.sender.region(l.Local(nil))
	l.sender.want(l.sender.put(h, 0, h, 0, 0, l.raised), kr.OK)

	ctx, cancel := context.WithTimeout(l.Ctx, 5*time.Millisecond)
	defer cancel()
	WantError(t, ErrOf(l.sender.OpenSignal(ctx, l.Peer, "later")), context.DeadlineExceeded, `"later"`)
	opening := Begin(func() error { return ErrOf(l.sender.OpenSignal(l.Ctx, l.Peer, "later")) })
	Must(l.receiver.NewSignal("later", from))
	Check(t, Await(t, opening, "the signal to open"))
}

func TestAPeerThatDiesOrFreezesIsAStatus(t *testing.T) {
	launcher := conformance.Harness{Config: byTCP}.Launcher(t)
	for _, end := range []func(*conformance.Helper) error{(*conformance.Helper).Kill, (*conformance.Helper).Freeze} {
		helper, config := launcher.Start(t, launcher.Command(t), ""), byTCP()
		helper.Share("pool", 1, 8)
		config.PeerTimeout = time.Second
		p := conformance.Connect(t, conformance.NewAgent(t, "agent", config), helper.Ticket)
		r := newRing(t, p.Initiator, 0)
		src, dst := r.region(p.Local(make([]byte, 8))), r.region(Must(p.Peer.Open(p.Ctx, "pool")))
		signal := Must(r.NewSignal("s", p.Peer))
		Check(t, end(helper))
		put := r.put(dst, 0, src, 0, 8, 0)
		r.wantSignal(signal, 1, kr.PeerLost)
		r.want(put, kr.PeerLost)
		WantError(t, r.Err(), ferry.ErrPeerLost)
	}
}

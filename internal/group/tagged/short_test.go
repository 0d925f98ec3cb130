package tagged

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/transport/shm"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// On a real lane, timing decides whether the fast path gets a message. These tests give it a scripted one.

// A scriptedLane has one short frame to peek at, and counts those that are sent.
type scriptedLane struct {
	next   transport.ShortFrame
	peeked bool
	sent   int
}

func (l *scriptedLane) SendShort(*wire.ShortHead, []byte) bool {
	l.sent++
	return true
}

func (l *scriptedLane) PeekShort(f *transport.ShortFrame) bool {
	*f, l.peeked = l.next, true
	return true
}

func (l *scriptedLane) DiscardShort() {}

// A shortFixture is an idle communicator, whose short frames to and from rank 1 are scripted.
type shortFixture struct {
	*fixture
	t    *testing.T
	idle *Comm
	lane scriptedLane
}

const idleComm = 1

func withShortFixture(t *testing.T, test func(*shortFixture)) {
	if runtime.GOOS != "linux" {
		t.Skip("only shared memory has short frames")
	}
	withFixture(t, shm.Transport{}, func(f *fixture) {
		m := f.comm.matcher
		s := &shortFixture{fixture: f, t: t, idle: m.Open(idleComm)}
		s.idle.SetMembers([]int{0, 1}, 0)
		m.mu.Lock()
		if m.remotes[1].short == nil {
			t.Error("shared memory has no short frames")
		}
		m.remotes[1].short = &s.lane
		m.unlock()
		test(s)
	})
}

// offer reports whether the fast path takes a message.
func (s *shortFixture) offer(class wire.Class, comm uint64, tag uint32, body string) (taken bool) {
	m := s.idle.matcher
	s.lane.next.Head.SetEager(class, comm, tag, &wire.Counts{}, 0)
	s.lane.next.Size, s.lane.peeked = copy(s.lane.next.Body[:], body), false
	Eventually(s.t, "an idle lane", func() bool {
		m.mu.Lock()
		taken = s.idle.pollShort(m.remotes[1])
		m.remotes[1].unlockAndPush()
		return s.lane.peeked
	})
	return taken
}

func (s *shortFixture) hold(tag uint32, body string) {
	if !s.offer(wire.Tagged, idleComm, tag, body) {
		s.t.Errorf("%q was left in the lane", body)
	}
}

func receiveOf(peer, tag int, into []byte) *Spec {
	return &Spec{Kind: Receive, Peer: peer, Tag: tag, Buffer: OfMemory(into)}
}

func (s *shortFixture) wantNext(peer, tag int, wantTag int32, want string) {
	s.t.Helper()
	into := make([]byte, room)
	if got := s.idle.Do(Context(s.t), receiveOf(peer, tag, into)); got != (Result{1, wantTag, int64(len(want)), nil}) || string(into[:got.Size]) != want {
		s.t.Errorf("got %+v with %q, want %q with tag %d", got, into[:got.Size], want, wantTag)
	}
}

func TestAHeldMessageKeepsItsPlace(t *testing.T) {
	withShortFixture(t, func(s *shortFixture) {
		s.hold(1, "first")
		s.hold(1, "second")
		s.wantNext(1, 1, 1, "first")
		s.wantNext(Any, Any, 1, "second")

		s.hold(1, "held")
		s.send(rawFrame{Message: wire.Message{Kind: wire.MessageEager, Comm: idleComm, Tag: 1}},
			rawFrame{Message: wire.Message{Kind: wire.MessageEager, Comm: idleComm, Tag: 2}})
		Eventually(t, "the later messages", func() bool {
			s.idle.matcher.mu.Lock()
			defer s.idle.matcher.unlock()
			return s.idle.unexpected >= 2
		})
		s.wantNext(1, 1, 1, "held")
		s.wantNext(1, 1, 1, "")
	})
}

func TestAHeldMessageOutlastsWhatDoesNotReceiveIt(t *testing.T) {
	bad := Must(unix.Mmap(-1, 0, room, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON))
	defer func() { Check(t, unix.Munmap(bad)) }()
	withShortFixture(t, func(s *shortFixture) {
		ctx, into := Context(t), make([]byte, room)
		wantPosted := func(spec *Spec) {
			op := s.idle.Prepare(*spec)
			Check(t, op.Start(ctx))
			op.Close()
			WantError(t, op.Wait().Err, errs.ErrClosed)
		}
		for _, call := range []func(){
			func() { wantPosted(receiveOf(1, 8, into)) },
			func() { wantPosted(receiveOf(0, 7, into)) },
			func() {
				wantPosted(&Spec{Kind: Receive, Peer: 1, Tag: 7, Buffer: OfMemory(into), class: wire.Collective})
			},
			func() { WantError(t, s.idle.Do(Cancelled(), receiveOf(1, 7, into)).Err, Cancelled().Err()) },
			func() { WantError(t, s.idle.Do(ctx, receiveOf(1, 7, bad)).Err, unix.EFAULT) },
			func() { Check(t, s.idle.Do(Cancelled(), &Spec{Kind: Probe, Peer: 1, Tag: 7}).Err) },
			func() {
				op := s.idle.Prepare(*receiveOf(1, 7, into))
				op.Close()
				WantError(t, op.Start(ctx), errs.ErrClosed)
			},
		} {
			s.hold(7, "held")
			call()
			s.wantNext(1, 7, 7, "held")
		}
	})
}

func TestARequestReportsEachHeldMessage(t *testing.T) {
	withShortFixture(t, func(s *shortFixture) {
		op := s.idle.Prepare(*receiveOf(Any, Any, make([]byte, 4)))
		for i, body := range []string{"four", "", "too long", "two"} {
			tag := 1<<31 - 1 - i
			s.hold(uint32(tag), body)
			Check(t, op.Start(Context(t)))
			got := op.Wait()
			if got.Source != 1 || int(got.Tag) != tag || int(got.Size) != len(body) || (got.Err == nil) != (len(body) <= 4) {
				t.Errorf("%q has given %+v", body, got)
			}
		}
		called := make(chan Result, 1)
		op.OnDone(func(result Result) { called <- result })
		s.hold(0, "four")
		Check(t, op.Start(Context(t)))
		Check(t, Await(t, called, "the callback").Err)

		s.hold(0, "last")
		s.idle.Close()
		WantError(t, s.idle.Do(Context(t), receiveOf(1, 0, make([]byte, 4))).Err, errs.ErrClosed)
	})
}

func TestShortMessagesKeepWithinCredit(t *testing.T) {
	const most = wire.EagerCredit / wire.EnvelopeCost
	withShortFixture(t, func(s *shortFixture) {
		if s.offer(wire.Collective, idleComm+1, 0, "") {
			t.Error("a message for another communicator was taken")
		}
		taken := 0
		for taken <= most && s.offer(wire.Collective, idleComm, 0, "") {
			taken++
		}
		if taken != most {
			t.Errorf("%d messages were taken, want %d", taken, most)
		}

		m := s.idle.matcher
		Eventually(t, "the end of the credit", func() bool {
			m.mu.Lock()
			defer m.unlock()
			for range most + 1 {
				s.idle.sendShort(t.Context(), m.remotes[1], wire.Collective, 0, nil)
			}
			return s.lane.sent >= most
		})
		if s.lane.sent != most {
			t.Errorf("%d messages were sent, want %d", s.lane.sent, most)
		}
	})
}

package nictest

import (
	"bytes"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/nic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A stream is signals from one end, each with bytes of its own, which the other end checks on arrival.
type stream struct {
	from        *end
	here, there buffer
	sizes       []int // taken in turn
	stride      int
	sent        int
}

// numberOf spreads the numbers over all 32 bits, and begins with none and with all of them set.
func numberOf(index int) uint32 {
	if index == 1 {
		return 1<<32 - 1
	}
	return uint32(index) * 0x9e3779b1
}

// newStream takes the sizes in rising order.
func newStream(t *testing.T, from *end, count int, sizes ...int) *stream {
	s := &stream{from: from, sizes: sizes, stride: sizes[len(sizes)-1]}
	content := Noise(1, count*s.stride)
	s.here, s.there = from.register(content, 0, 0), from.other.register(make([]byte, len(content)), 0, nic.RemoteWrite)
	awaited := make(map[uint32]int, count)
	for index := range count {
		awaited[numberOf(index)] = index
	}
	from.other.onSignal = func(number uint32) {
		index, ok := awaited[number]
		delete(awaited, number)
		if at, size := s.place(index); !ok {
			t.Errorf("signal %#x was not sent, or came twice", number)
		} else if !bytes.Equal(s.there.bytes[at:][:size], content[at:][:size]) {
			t.Errorf("signal %#x came before its %d bytes", number, size)
		}
	}
	return s
}

func (s *stream) place(index int) (offset, size int) {
	return index * s.stride, s.sizes[index%len(s.sizes)]
}

// sendUpTo starts what there is room for, and reports whether that many signals are done.
func (s *stream) sendUpTo(count int) bool {
	for ; s.sent < count; s.sent++ {
		if at, size := s.place(s.sent); !s.from.signal(s.there.target(at), s.here.segment(at, size), numberOf(s.sent)) {
			return false
		}
	}
	return s.from.idle()
}

func signalFollowsItsBytes(t *testing.T, a, b *end) {
	const count = 36
	s := newStream(t, a, count, 1, 8, 63, 64, 65, 256, 1025, 4096, 40_000)
	a.until("the signals", func() bool { return s.sendUpTo(count) && b.signals == count })
	a.pollAWhile()
}

func signalsToABusyEnd(t *testing.T, a, b *end) {
	s := newStream(t, a, flood, 8)
	a.until("the first signal", func() bool { return s.sendUpTo(1) })
	// The sender goes on alone until it is stuck or done, and for a while after that.
	for quiet := time.Now().Add(4 * Pause); time.Now().Before(quiet); time.Sleep(time.Millisecond) {
		s.sendUpTo(flood)
		for a.poll() {
			quiet = time.Now().Add(4 * Pause)
		}
	}
	a.until("the signals", func() bool { return s.sendUpTo(flood) && b.signals == flood })
}

// noWakeUpIsLost plays ping-pong, so that one wake-up that goes missing stops both ends.
func noWakeUpIsLost(t *testing.T, a, b *end) {
	const rounds = 300
	ping, pong := newStream(t, a, rounds, 8), newStream(t, b, rounds, 8)
	a.sleepUntil(
		func() bool { return ping.sendUpTo(min(a.signals+1, rounds)) && a.signals == rounds },
		func() bool { return pong.sendUpTo(b.signals) && b.signals == rounds },
	)
}

// sleepSeesWhatCameBefore has each end's event come after its last Poll, and before its Sleep.
func sleepSeesWhatCameBefore(t *testing.T, a, b *end) {
	s := newStream(t, a, 3, 8)
	a.until("the first signal", func() bool { return s.sendUpTo(1) && b.signals == 1 })
	for _, sleeper := range []*end{b, a} {
		count := s.sent + 1
		a.until("room", func() bool { return s.sendUpTo(count) || s.sent == count })
		for deadline := time.Now().Add(Pause); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			sleeper.other.poll()
		}
		if sleeper.queue.Sleep() {
			Await(t, sleeper.wake, "a wake-up")
		}
		a.until("the signal", func() bool { return a.idle() && b.signals == count })
	}
}

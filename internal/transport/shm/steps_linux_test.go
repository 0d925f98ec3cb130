package shm

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const stepwiseSize = 4 * minStep

func sendStepwise(l *lane, body ...[]byte) error {
	return l.Send(&transport.Frame{Head: make([]byte, wire.HeaderSize), Body: body, Size: stepwiseSize, Stepwise: true})
}

// halfRead returns a lane whose producer has frozen after one step, which has been read.
func halfRead(t *testing.T) (l *lane, into []byte) {
	l, into = newLoop(t), make([]byte, stepwiseSize)
	Check(t, sendStepwise(l, Noise(1, stepwiseSize)))
	l.rx.cell().ready().Store(minStep)
	if _, size, err := l.Next(); size != stepwiseSize || err != nil || l.Sleep(false) {
		t.Fatalf("got a body of %d bytes and the error %v, or the lane has slept on a step", size, err)
	}
	if n := Must(l.Read([][]byte{into}, stepwiseSize, memcopy.Cached)); n != minStep {
		t.Fatalf("%d bytes were read", n)
	}
	return l, into
}

func readRest(l *lane, into []byte) (int, error) {
	return l.Read([][]byte{into[minStep:]}, stepwiseSize-minStep, memcopy.Cached)
}

func TestAConsumerSleepsBetweenTwoSteps(t *testing.T) {
	l, into := halfRead(t)
	if n := Must(readRest(l, into)); n != 0 || !l.Sleep(false) {
		t.Fatalf("%d bytes were read, or the lane will not sleep", n)
	}
	l.rx.cell().ready().Store(stepwiseSize)
	Must(readRest(l, into))
	WantBytes(t, into, Noise(1, stepwiseSize))
	if l.rx.hasFrame() {
		t.Fatal("the frame is still there")
	}
}

func TestAConsumerThatSleepsBetweenTwoStepsOfAReplyIsRung(t *testing.T) {
	l, _ := halfRead(t)
	if !l.Sleep(true) || l.rx.control.wakeFor.Load() < l.pendingWake {
		t.Fatal("the lane will not sleep, or the producer's flush will not ring it")
	}
}

func TestAProducerThatDiesBetweenTwoStepsIsReported(t *testing.T) {
	l, into := halfRead(t)
	l.hungUp.Store(true)
	WantError(t, ErrOf(readRest(l, into)), errHungUp)
}

func TestACountThatCannotBeTrueIsAViolation(t *testing.T) {
	for _, count := range []uint32{0, minStep - 1, stepwiseSize + 1, minStep | spoiled} {
		l, into := halfRead(t)
		l.rx.cell().ready().Store(count)
		WantError(t, ErrOf(readRest(l, into)), errs.ErrProtocol)
	}
}

func TestAFaultAfterTheFirstStepSpoilsTheFrame(t *testing.T) {
	bad := Must(unix.Mmap(-1, 0, stepwiseSize, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON))
	defer func() { Check(t, unix.Munmap(bad)) }()
	l := newLoop(t)
	if err := sendStepwise(l, bad); err == nil || errors.Is(err, transport.ErrSpoiled) || l.rx.hasFrame() {
		t.Fatalf("a fault in the first step gave %v, or the frame has left", err)
	}
	for _, into := range [][]byte{make([]byte, stepwiseSize), bad} {
		WantError(t, sendStepwise(l, Noise(1, minStep), bad), transport.ErrSpoiled)
		_, left, _ := l.Next()
		n, err := l.Read([][]byte{into}, left, memcopy.Cached)
		if n < left { // both ends have faulted, and each error must be seen
			WantError(t, err, unix.EFAULT)
			_, err = l.Read([][]byte{make([]byte, left-n)}, left-n, memcopy.Cached)
		}
		WantError(t, err, transport.ErrSpoiled)
	}
}

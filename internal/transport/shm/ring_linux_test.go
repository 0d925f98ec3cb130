package shm

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/memfd"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func newRing(t *testing.T) (fd int, p *producer, c *consumer) {
	fd, err := createRing()
	if err != nil {
		t.Fatal(err)
	}
	tx, txErr := mapRing(fd)
	rx, rxErr := mapRing(fd)
	if err := errors.Join(txErr, rxErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		tx.unmap()
		rx.unmap()
		memfd.Close(fd)
	})
	return fd, &producer{ring: tx}, &consumer{ring: rx}
}

func take(t *testing.T, c *consumer) (head, body []byte) {
	if !c.hasFrame() {
		t.Fatal("no frame has come")
	}
	if err := c.open(); err != nil {
		t.Fatal(err)
	}
	body = make([]byte, len(c.unread))
	_, _ = c.read([][]byte{body}, len(body), memcopy.Cached)
	c.finish()
	return c.head, body
}

func TestFramesSurviveManyLapsOfTheRing(t *testing.T) {
	_, p, c := newRing(t)
	// The frame count wraps in the course of the test.
	const start = math.MaxUint32 - 1000
	p.sent, p.consumed, c.consumed = start, start, start
	p.control.consumed.Store(start)

	random, content := rand.New(rand.NewPCG(1, 2)), make([]byte, 2*wire.MaxBody)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	some := func(least, most int) []byte {
		return content[random.IntN(wire.MaxBody):][:least+random.IntN(most-least+1)]
	}
	var onTheWay [][2][]byte
	for step := range 3000 {
		largest := []int{60, 5000, wire.MaxBody}[step/250%3]
		head, body := some(wire.HeaderSize, min(largest, wire.MaxHead)), some(0, largest)
		for !p.hasRoom(len(body)) || (len(onTheWay) > 0 && random.IntN(4) == 0) {
			if len(onTheWay) == 0 {
				t.Fatalf("an empty ring has no room for %d bytes", len(body))
			}
			if head, body := take(t, c); !bytes.Equal(head, onTheWay[0][0]) || !bytes.Equal(body, onTheWay[0][1]) {
				t.Fatalf("a frame was damaged by step %d", step)
			}
			onTheWay = onTheWay[1:]
		}
		_ = p.send(&transport.Frame{Head: head, Body: [][]byte{body[:len(body)/3], body[len(body)/3:]}, Size: len(body), Stepwise: step%2 == 0})
		onTheWay = append(onTheWay, [2][]byte{head, body})
	}
}

func TestAwaitFindsOnlyAFrameOfThisLap(t *testing.T) {
	_, p, c := newRing(t)
	for frame := range 2 * cellCount {
		p.prefetchCell()
		if c.await(3) || !p.hasRoom(0) {
			t.Fatalf("the ring is not empty before frame %d", frame)
		}
		_ = p.send(&transport.Frame{Head: make([]byte, wire.HeaderSize)})
		if !c.await(1) {
			t.Fatalf("frame %d was missed", frame)
		}
		take(t, c)
	}
}

func TestPagesAreMadeOnFirstUseAndGivenBackWhenIdle(t *testing.T) {
	fd, p, c := newRing(t)
	resident := func() int {
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil {
			t.Fatal(err)
		}
		return int(stat.Blocks) * 512
	}
	unused := resident()
	body := bytes.Repeat([]byte{1}, wire.MaxBody)
	_ = p.send(&transport.Frame{Head: body[:wire.HeaderSize], Body: [][]byte{body}, Size: len(body)})
	p.trim()
	if _, got := take(t, c); !bytes.Equal(got, body) {
		t.Fatal("a frame was trimmed before it was read")
	}
	p.trim()
	if unused != 0 || resident() > dataStart {
		t.Fatalf("the ring holds %d bytes when new, and %d when idle", unused, resident())
	}
}

func TestACorruptCellIsAViolation(t *testing.T) {
	for _, words := range [][3]uint32{{0, 0, 0}, {math.MaxUint32, 8, 0}, {8, math.MaxUint32, 0}, {8, 4097, dataSize - 4096}, {headRoom + 1, 4096, dataSize - 4096}, {8, 4096, math.MaxUint32}} {
		_, p, c := newRing(t)
		cell := &p.control.cells[0]
		cell.stamp.Store(1)
		cell.headSize, cell.bodySize, cell.offset = words[0], words[1], words[2]
		if err := c.open(); !errors.Is(err, errs.ErrProtocol) {
			t.Errorf("%v: got %v", words, err)
		}
	}
}

func TestARingThatCouldShrinkIsRefused(t *testing.T) {
	fd, err := unix.MemfdCreate("unsealed", unix.MFD_CLOEXEC)
	if err != nil {
		t.Fatal(err)
	}
	defer memfd.Close(fd)
	if err := unix.Ftruncate(fd, dataStart+dataSize); err != nil {
		t.Fatal(err)
	}
	if _, err := mapRing(fd); !errors.Is(err, errs.ErrProtocol) {
		t.Fatalf("got %v", err)
	}
}

func TestTheTunerFollowsTheCostOfEachMode(t *testing.T) {
	var tuner tuner
	for _, machine := range []struct {
		cached, streamed float64
		want             memcopy.Mode
	}{{1, 1.2, memcopy.Cached}, {3, 1, memcopy.Streamed}, {1.2, 1, memcopy.Cached}} {
		wanted := 0
		for frame := range periodFrames {
			mode, cost := tuner.mode(), machine.cached
			if mode == memcopy.Streamed {
				cost = machine.streamed
			}
			if frame%3 == 0 {
				cost *= 50 // an interruption
			}
			tuner.observe(cost)
			if mode == machine.want {
				wanted++
			}
		}
		if wanted < periodFrames*9/10 {
			t.Errorf("%+v: only %d frames of %d went the faster way", machine, wanted, periodFrames)
		}
	}
}

func TestTheTunerNoticesAMoveWithinAPeriod(t *testing.T) {
	var tuner tuner
	run := func(frames int, cached, streamed float64) {
		for range frames {
			tuner.observe(map[memcopy.Mode]float64{memcopy.Cached: cached, memcopy.Streamed: streamed}[tuner.mode()])
		}
	}
	run(periodFrames/8, 1, 1.2)
	run(slowFrames+2*sampleFrames+1, 3, 1.2)
	if tuner.chosen != memcopy.Streamed {
		t.Fatal("it has gone on through the cache, which has become slow")
	}
	tuner.noticePause(2 * longPause)
	run(sampleStart+2*sampleFrames+1, 1, 1.2)
	if tuner.chosen != memcopy.Cached {
		t.Fatal("it has not looked again after a pause")
	}
}

package shm

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// newLoop returns a lane that receives what it sends. Nobody sleeps, so it needs no doorbell.
func newLoop(t *testing.T) *lane {
	_, p, c := newRing(t)
	return &lane{tx: *p, rx: *c}
}

func TestShortFramesKeepTheirPlaceAmongTheOthers(t *testing.T) {
	l, random := newLoop(t), rand.New(rand.NewPCG(1, 2))
	contentOf := func(frame int) (head wire.ShortHead, encoded, body []byte) {
		head = wire.ShortHead{uint64(frame), 1 << 63, 2, 3}
		return head, Must(binary.Append(nil, binary.LittleEndian, head)), Noise(byte(frame), frame%(transport.MaxShort+9))
	}
	for sent, taken := 0, 0; taken < 10*cellCount; {
		head, encoded, body := contentOf(sent)
		if sent == taken || (sent-taken < cellCount/2 && random.IntN(2) == 0) {
			if len(body) > transport.MaxShort || random.IntN(2) == 0 {
				if !l.CanSend(len(body)) {
					t.Fatalf("frame %d has no room", sent)
				}
				Check(t, l.Send(&transport.Frame{Head: encoded, Body: [][]byte{body}, Size: len(body)}))
			} else if !l.SendShort(&head, body) {
				t.Fatalf("short frame %d has no room", sent)
			}
			sent++
			continue
		}
		head, encoded, body = contentOf(taken)
		var f transport.ShortFrame
		isShort := l.PeekShort(&f)
		if isShort != (len(body) <= transport.MaxShort) || (isShort && f.Head != head) {
			t.Fatalf("frame %d of %d bytes: short is %v, with the head %x", taken, len(body), isShort, f.Head)
		}
		if isShort && random.IntN(2) == 0 {
			WantBytes(t, f.Body[:f.Size], body)
			l.DiscardShort()
		} else {
			gotHead, gotBody := take(t, &l.rx)
			WantBytes(t, gotHead, encoded)
			WantBytes(t, gotBody, body)
		}
		taken++
	}
}

func TestShortFramesStopAtAFullRing(t *testing.T) {
	l := newLoop(t)
	var f transport.ShortFrame
	for lap := range 3 {
		sent, taken := 0, 0
		for sent <= cellCount && l.SendShort(&f.Head, nil) {
			sent++
		}
		for ; taken <= cellCount && l.PeekShort(&f); taken++ {
			l.DiscardShort()
		}
		if sent != cellCount || taken != cellCount {
			t.Fatalf("lap %d: %d frames were sent and %d taken, want %d", lap, sent, taken, cellCount)
		}
	}
}

func TestAShortFrameThatFaultsIsNotSent(t *testing.T) {
	l, bad := newLoop(t), Must(unix.Mmap(-1, 0, 8, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON))
	defer func() { Check(t, unix.Munmap(bad)) }()
	if l.SendShort(new(wire.ShortHead), bad) || l.rx.hasFrame() {
		t.Error("it was sent")
	}
}

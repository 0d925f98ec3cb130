package tcp

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const pieceSize = 4096

func faultingPiece(t *testing.T) []byte {
	piece := Must(unix.Mmap(-1, 0, pieceSize, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON))
	t.Cleanup(func() { Check(t, unix.Munmap(piece)) })
	return piece
}

func awaitHead(t *testing.T, l *lane) (size int) {
	for range 1000 {
		l.Flush()
		head, size, err := l.Next()
		Check(t, err)
		if head != nil {
			return size
		}
	}
	t.Fatal("no frame came")
	return 0
}

// readThrough reads a body as the engine does: after a fault, the rest goes elsewhere.
func readThrough(t *testing.T, l *lane, into [][]byte, left int) (faulted, spoiled bool) {
	for tries := 0; left > 0; tries++ {
		l.Flush()
		n, err := l.Read(into, left, memcopy.Cached)
		left, into = left-n, memcopy.Advance(into, n)
		switch {
		case errors.Is(err, syscall.EFAULT):
			faulted, into = true, [][]byte{make([]byte, left)}
		case errors.Is(err, transport.ErrSpoiled) && left == 0:
			spoiled = true
		case err != nil || tries == 10000:
			t.Fatalf("the body stopped with %d bytes left: %v", left, err)
		}
	}
	return faulted, spoiled
}

func TestFaultsAreReportedThroughShortReadsAndWrites(t *testing.T) {
	inClearAndEncrypted(t, faultsAreReported)
}

func faultsAreReported(t *testing.T, l *lane, _ *shortIOSocket) {
	const pieces = 6 // more than a record
	random, bad := rand.New(rand.NewPCG(3, 4)), faultingPiece(t)
	for round := range 2000 {
		want, got := Noise(byte(round), pieces*pieceSize), make([]byte, pieces*pieceSize)
		from, into := split(want, pieceSize), split(got, pieceSize)
		badSource, badTarget := round&1 != 0, round&2 != 0
		if badSource {
			from[random.IntN(pieces)] = bad
		}
		if at := random.IntN(pieces + 1); badTarget && at < pieces {
			into[at] = bad
		} else if badTarget { // only the byte before the trailer
			into = append(split(got[1:], pieceSize), bad[:1])
		}
		err := l.Send(&transport.Frame{Head: make([]byte, wire.HeaderSize), Body: from, Size: len(want)})
		if errors.Is(err, transport.ErrSpoiled) != badSource {
			t.Fatalf("in round %d, Send gave %v", round, err)
		}
		faulted, spoiled := readThrough(t, l, into, awaitHead(t, l))
		if faulted != badTarget || spoiled != badSource || (!faulted && !spoiled && !bytes.Equal(got, want)) {
			t.Fatalf("in round %d the body is wrong, or faulted is %t and spoiled is %t", round, faulted, spoiled)
		}
	}
}

func TestAGenericSocketReportsAFault(t *testing.T) {
	from := [][]byte{make([]byte, batchBelow), faultingPiece(t)}
	err := newLane(newGenericSocket(nil)).Send(&transport.Frame{Head: make([]byte, wire.HeaderSize), Body: from, Size: batchBelow + pieceSize})
	WantError(t, err, syscall.EFAULT)
}

// No wake-up comes for bytes that were in the socket already.
func TestALaneStaysAwakeAfterAReadThatAFaultCutShort(t *testing.T) {
	l, body := newLane(new(shortIOSocket)), make([]byte, 4*pieceSize)
	Check(t, l.Send(&transport.Frame{Head: make([]byte, wire.HeaderSize), Body: [][]byte{body}, Size: len(body)}))
	left, into := awaitHead(t, l), split(body, pieceSize)
	into[3] = faultingPiece(t)
	for range 2 { // what came with the head, and then up to the fault
		n := Must(l.Read(into, left, memcopy.Cached))
		left, into = left-n, memcopy.Advance(into, n)
	}
	if left != pieceSize || l.Sleep(false) {
		t.Errorf("the lane sleeps, or has read too little, with %d bytes left", left)
	}
}

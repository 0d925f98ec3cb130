package tcp

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// A shortIOSocket reads back what was written to it, a random number of bytes at a time.
type shortIOSocket struct {
	socket
	random    *rand.Rand // nil if it takes and gives all that it can
	stream    bytes.Buffer
	calls     int
	mostParts int
}

func (s *shortIOSocket) allowance(parts [][]byte) int {
	s.calls, s.mostParts = s.calls+1, max(s.mostParts, len(parts))
	if s.random == nil {
		return 1 << 30
	}
	return s.random.IntN([]int{1, 20, 50_000, 1 << 20}[s.random.IntN(4)])
}

// Like the kernel, write and read stop short at a piece that faults.

func (s *shortIOSocket) write(from [][]byte, size int) (n int) {
	most := min(size, s.allowance(from))
	for _, piece := range from {
		taken := make([]byte, min(len(piece), most-n))
		if memcopy.One(taken, piece) != nil {
			break
		}
		s.stream.Write(taken)
		n += len(taken)
	}
	return n
}

func (s *shortIOSocket) read(into [][]byte) (n int, err error) {
	most := min(s.stream.Len(), s.allowance(into))
	for _, piece := range into {
		piece = piece[:min(len(piece), most-n)]
		if memcopy.One(piece, s.stream.Bytes()) != nil {
			if n == 0 {
				return 0, syscall.EFAULT
			}
			break
		}
		n += len(s.stream.Next(len(piece)))
	}
	return n, nil
}

func (s *shortIOSocket) mute(bool)      {}
func (s *shortIOSocket) writable() bool { return true }
func (s *shortIOSocket) flush() bool    { return true }
func (s *shortIOSocket) copies() bool   { return false }

// inClearAndEncrypted runs a test on a lane that reads back what it sends, through short reads and writes.
func inClearAndEncrypted(t *testing.T, test func(*testing.T, *lane, *shortIOSocket)) {
	t.Run("clear", func(t *testing.T) {
		s := &shortIOSocket{random: rand.New(rand.NewPCG(5, 6))}
		test(t, newLane(s), s)
	})
	t.Run("encrypted", func(t *testing.T) {
		s := &shortIOSocket{random: rand.New(rand.NewPCG(5, 6))}
		test(t, newLane(encryptedToItself(t, s)), s)
	})
}

func split(body []byte, size int) [][]byte { return slices.Collect(slices.Chunk(body, size)) }

func receive(t *testing.T, l *lane, pieceSize int) (head, body []byte) {
	var size int
	var err error
	for tries := 0; head == nil; tries++ {
		l.Flush()
		head, size, err = l.Next()
		if err != nil || tries == 1000 {
			t.Fatalf("no frame came: %v", err)
		}
	}
	head, body = bytes.Clone(head), make([]byte, size)
	for done, tries := 0, 0; done < size; tries++ {
		l.Flush()
		n, err := l.Read(split(body[done:], pieceSize), size-done, memcopy.Mode(tries%3 == 2))
		done += n
		if err != nil || tries == 10000 {
			t.Fatalf("the body stopped after %d bytes: %v", done, err)
		}
	}
	return head, body
}

func TestFramesSurviveShortReadsAndWrites(t *testing.T) { inClearAndEncrypted(t, framesSurvive) }

func framesSurvive(t *testing.T, l *lane, socket *shortIOSocket) {
	random, content := rand.New(rand.NewPCG(1, 2)), make([]byte, 2*wire.MaxBody)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	pieceSize := func() int { return []int{100, 2048, 4096, 1 << 20}[random.IntN(4)] }
	for range 150 {
		var sent [][2][]byte
		for len(sent) < 4 && l.CanSend(0) {
			head := content[random.IntN(1000):][:wire.HeaderSize+random.IntN([]int{40, wire.MaxHead - 8}[random.IntN(2)])]
			body := content[random.IntN(wire.MaxBody):][:random.IntN([]int{1, 100, 20_000, wire.MaxBody}[random.IntN(4)])]
			source := bytes.Clone(body)
			_ = l.Send(&transport.Frame{Head: head, Body: split(source, pieceSize()), Size: len(body)})
			clear(source) // the lane must be done with it
			sent = append(sent, [2][]byte{head, body})
		}
		for _, want := range sent {
			if head, body := receive(t, l, pieceSize()); !bytes.Equal(head, want[0]) || !bytes.Equal(body, want[1]) {
				t.Fatalf("a frame with a head of %d bytes and a body of %d was damaged", len(want[0]), len(want[1]))
			}
		}
	}
	if socket.mostParts > 1024 {
		t.Errorf("one call had %d pieces, which the kernel would refuse", socket.mostParts)
	}
}

func TestSystemCallsAreFarFewerThanPieces(t *testing.T) {
	for _, c := range []struct{ pieceSize, leastParts, mostParts int }{{256, 1, 2}, {4096, 64, 66}} {
		socket := new(shortIOSocket)
		l := newLane(socket)
		body := make([]byte, 256<<10)
		_ = l.Send(&transport.Frame{Head: body[:8], Body: split(body, c.pieceSize), Size: len(body)})
		receive(t, l, c.pieceSize)
		if socket.calls > 4 || socket.mostParts < c.leastParts || socket.mostParts > c.mostParts {
			t.Errorf("pieces of %d bytes took %d calls, of up to %d parts", c.pieceSize, socket.calls, socket.mostParts)
		}
	}
}

func TestAStreamedBodyOfShortPiecesComesThroughTheBuffer(t *testing.T) {
	for pieceSize, wantDirect := range map[int]bool{4096: false, 2 * streamBelow: true} {
		socket, want, got := new(shortIOSocket), Noise(1, wire.MaxBody), make([]byte, wire.MaxBody)
		l := newLane(socket)
		Check(t, l.Send(&transport.Frame{Head: make([]byte, wire.HeaderSize), Body: [][]byte{want}, Size: len(want)}))
		socket.mostParts = 0
		for left, into := awaitHead(t, l), split(got, pieceSize); left > 0; {
			n := Must(l.Read(into, left, memcopy.Streamed))
			left, into = left-n, memcopy.Advance(into, n)
		}
		WantBytes(t, got, want)
		if direct := socket.mostParts > 1; direct != wantDirect {
			t.Errorf("pieces of %d bytes were read in calls of up to %d parts", pieceSize, socket.mostParts)
		}
	}
}

func TestManySmallFramesShareEachSystemCall(t *testing.T) {
	const frames = 600
	socket, body := new(shortIOSocket), make([]byte, 4096)
	l := newLane(socket)
	for i := 0; i < frames && l.CanSend(len(body)); i++ {
		Check(t, l.Send(&transport.Frame{Head: body[:wire.HeaderSize], Body: [][]byte{body}, Size: len(body)}))
	}
	l.Flush()
	writes := socket.calls
	for range frames {
		receive(t, l, len(body))
	}
	if reads := socket.calls - writes; writes > frames/50 || reads > frames/12 {
		t.Errorf("%d frames took %d writes and %d reads", frames, writes, reads)
	}
}

// An alignedSocket checks that each large piece lies in its cache line as it does in the stream.
type alignedSocket struct {
	shortIOSocket
	t             *testing.T
	written, done int
}

func (s *alignedSocket) check(pieces [][]byte, at int) {
	for _, piece := range pieces {
		if len(piece) >= 4096 && (hostmem.Address(piece)-uintptr(at))%alignment != 0 {
			s.t.Errorf("%d bytes at %#x are at %d in the stream", len(piece), hostmem.Address(piece), at)
		}
		at += len(piece)
	}
}

func (s *alignedSocket) write(from [][]byte, size int) int {
	s.check(from, s.written)
	s.written += size
	if size%alignment != 0 {
		s.t.Errorf("a write of %d bytes", size)
	}
	return s.shortIOSocket.write(from, size)
}

func (s *alignedSocket) read(into [][]byte) (int, error) {
	s.check(into, s.done)
	n, err := s.shortIOSocket.read(into)
	s.done += n
	return n, err
}

func TestTheKernelsCopiesAreAligned(t *testing.T) {
	l, content := newLane(&alignedSocket{t: t}), Noise(1, wire.MaxBody)
	for skew := range 70 {
		body := content[skew:][:200_000+3*skew]
		Check(t, l.Send(&transport.Frame{Head: content[:wire.HeaderSize+skew]}))
		Check(t, l.Send(&transport.Frame{Head: content[:wire.HeaderSize+2*skew], Body: split(body, 4096), Size: len(body)}))
		receive(t, l, 256)
		_, got := receive(t, l, 256)
		WantBytes(t, got, body)
	}
}

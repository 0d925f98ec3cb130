package tcp

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A splitSocket gives out a stream in reads of the sizes that splits lists, and then all the rest.
type splitSocket struct {
	socket
	stream, splits []byte
}

func (s *splitSocket) read(into [][]byte) (n int, err error) {
	if len(s.stream) == 0 {
		return 0, io.EOF
	}
	most := len(s.stream)
	if len(s.splits) > 0 {
		most, s.splits = min(most, int(s.splits[0])*int(s.splits[0])), s.splits[1:]
	}
	for _, piece := range into {
		n += copy(piece, s.stream[n:most])
	}
	s.stream = s.stream[n:]
	return n, nil
}

func (*splitSocket) trim()        {}
func (*splitSocket) copies() bool { return false }

func FuzzFramesOffAStream(f *testing.F) {
	prefix := func(head, body uint32) []byte {
		return binary.LittleEndian.AppendUint64(nil, uint64(head)|uint64(body)<<32)
	}
	frame := func(head, body uint32) []byte {
		return append(prefix(head, body), Noise(1, int((prefixSize+head+body+63)/64*64-prefixSize))...)
	}
	three := slices.Concat(frame(8, 0), frame(32, 100), frame(9, 1))
	for _, stream := range [][]byte{
		three, three[:4], three[:12], three[:30], three[:140], append(frame(8, 0), frame(7, 0)...),
		prefix(wire.MaxHead, 0), prefix(wire.MaxHead+1, 0), frame(8, 0)[:15], append(prefix(8, wire.MaxBody+1), three...), prefix(1<<28, 1<<28),
	} {
		f.Add(stream, []byte{}, uint16(0), uint16(7))
		f.Add(stream, []byte{1, 0, 2, 3, 1, 5}, uint16(0), uint16(4096))
	}
	f.Add(prefix(wire.MaxHead, 20_000), []byte{3, 100, 160}, uint16(60_000), uint16(100))
	f.Add(prefix(8|63<<gapShift, 9_000), []byte{3, 7, 95}, uint16(60_000), uint16(100))
	f.Add(prefix(8, 50_000), []byte{4, 100, 0, 50}, uint16(60_000), uint16(4096))

	// Padding reaches the paths for large frames, and leaves the fuzzer little to mutate.
	padding := Noise(2, 1<<16)
	f.Fuzz(func(t *testing.T, stream, splits []byte, padded, pieceSize uint16) {
		stream = slices.Concat(stream, padding[:padded])
		l := newLane(&splitSocket{stream: stream, splits: splits})
		stepsLeft := 2*len(splits) + len(stream) + 8
		for {
			head, body, err := nextFrame(t, l, int(pieceSize)+16, &stepsLeft)
			wantHead, wantBody, wantErr := cutFrame(&stream)
			if !errors.Is(err, wantErr) || len(l.in) > 2*unpackSize {
				t.Fatalf("got error %v and a buffer of %d bytes, want %v", err, len(l.in), wantErr)
			} else if err != nil {
				return
			}
			WantBytes(t, head, wantHead)
			WantBytes(t, body, wantBody)
			if len(body)%2 == 1 {
				l.Trim() // which must not lose what has been read ahead
			}
		}
	})
}

// cutFrame is the plain reading of the format, which the lane must agree with.
func cutFrame(stream *[]byte) (head, body []byte, err error) {
	b := *stream
	if len(b) < prefixSize {
		return nil, nil, io.EOF
	}
	headSize, bodySize := int(binary.LittleEndian.Uint32(b)), int(binary.LittleEndian.Uint32(b[4:]))
	gap := 0
	if bodySize > 0 {
		headSize, gap = headSize&^(63<<24), headSize>>24&63
	}
	start := prefixSize + headSize + gap
	switch {
	case headSize < wire.HeaderSize || headSize > wire.MaxHead || bodySize > wire.MaxBody:
		return nil, nil, errs.ErrProtocol
	case len(b) < start+bodySize:
		return nil, nil, io.EOF
	}
	*stream = b[min((start+bodySize+63)/64*64, len(b)):]
	return b[prefixSize:][:headSize], b[start:][:bodySize], nil
}

func nextFrame(t *testing.T, l *lane, pieceSize int, stepsLeft *int) (head, body []byte, err error) {
	for size, done := 0, 0; err == nil && (head == nil || done < size); {
		*stepsLeft--
		if *stepsLeft < 0 {
			t.Fatal("the lane makes no progress")
		}
		if head == nil {
			head, size, err = l.Next()
			head, body = slices.Clone(head), make([]byte, size)
		} else {
			var n int
			n, err = l.Read(split(body[done:], pieceSize), size-done, memcopy.Cached)
			done += n
		}
	}
	return head, body, err
}

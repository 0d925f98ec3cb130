package shm

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/memfd"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	wordsAt = 128 // the offset of the first control word, and the distance to each next
	cellsAt = int(unsafe.Offsetof(control{}.cells))
	cellLen = int(unsafe.Sizeof(cell{}))
)

func words(values ...uint32) []byte { return Must(binary.Append(nil, binary.LittleEndian, values)) }

// A fakeDoorbell lets a lane be used with no socket.
type fakeDoorbell struct{}

func (fakeDoorbell) Control(func(uintptr)) error    { return nil }
func (fakeDoorbell) Read(func(uintptr) bool) error  { return nil }
func (fakeDoorbell) Write(func(uintptr) bool) error { return nil }

// sharedRing is made once for a target, since a new one for each input would take most of the time.
func sharedRing(f *testing.F) ring {
	fd := Must(createRing())
	defer memfd.Close(fd)
	r := Must(mapRing(fd))
	f.Cleanup(r.unmap)
	return r
}

// Each 16 bytes of announcements are the stamp, the two sizes and the offset of the next cell.
func FuzzConsumer(f *testing.F) {
	for _, announcements := range [][]uint32{
		{1, 8, 0, 0, 2, 12, 100, math.MaxUint32, 3, 12, 101, 64, 4, wire.MaxHead, wire.MaxBody, 4096},
		{1, 8, 4096, dataSize - 4096 + stepwise},
		{1, 8, 4097, dataSize - 4096},
		{1, 200, 3896, dataSize - 4096},
		{1, 200, 3897, dataSize - 4096},
		{1, 8, 4096, math.MaxUint32},
		{1, 7, 0, 0},
		{1, wire.MaxHead + 1, 0, 0},
		{1, 8, wire.MaxBody + 1, 0},
		{1, 16, math.MaxUint32 - 7, 0},
		{2, 8, 0, 0},
		{math.MaxUint32 - cellCount + 2, 8, 0, 0},
	} {
		f.Add(uint32(0), uint32(1), words(announcements...))
	}
	f.Add(uint32(math.MaxUint32), uint32(math.MaxUint32), words(0, 8, 0, 0, 1, 8, 0, 0))

	r := sharedRing(f)
	copy(r.data, Noise(1, dataSize))
	inline, body := Noise(2, cellRoom), make([]byte, wire.MaxBody)
	f.Fuzz(func(t *testing.T, start, flags uint32, announcements []byte) {
		clear(r.mapping[:cellsAt+cellCount*cellLen])
		copy(r.mapping[wordsAt:], slices.Repeat(words(flags), 3*wordsAt/4))
		l := &lane{rx: consumer{ring: r, consumed: start}, doorbell: fakeDoorbell{}}
		for n := start; len(announcements) >= 16; n, announcements = n+1, announcements[16:] {
			c := r.mapping[cellsAt+int(n%cellCount)*cellLen:][:cellLen]
			copy(c[copy(c, announcements[:16]):], inline)
			word := func(i int) int { return int(binary.LittleEndian.Uint32(announcements[4*i:])) }
			stamp, headSize, bodySize, want := uint32(word(0)), word(1), word(2), inline
			wantHead, needed := inline[min(bodySize, cellRoom):], headSize+bodySize
			if headSize+bodySize > cellRoom {
				want = r.data[min(word(3)&^stepwise, dataSize):]
				wantHead = want[min(bodySize, len(want)):]
				if headSize <= headRoom {
					wantHead, needed = inline, bodySize
				}
				if word(3)&^stepwise > dataSize {
					needed = math.MaxInt
				}
			}

			head, size, err := l.Next()
			switch {
			case stamp != n+1 && (stamp == 0 || stamp == n+1-cellCount):
				if head != nil || err != nil {
					t.Fatalf("a cell that is not stamped gave %x and error %v", head, err)
				}
				return
			case stamp != n+1 || headSize < wire.HeaderSize || headSize > wire.MaxHead || bodySize > wire.MaxBody || needed > len(want):
				WantError(t, err, errs.ErrProtocol)
				return
			}
			Check(t, err)
			clear(c[:16]) // the peer changes its mind, too late
			binary.LittleEndian.PutUint32(c[16+headRoom:], uint32(size))
			if headSize+bodySize <= cellRoom {
				copy(c[16:], inline)
			}
			if size > 0 {
				Must(l.Read([][]byte{body[:size]}, size, memcopy.Cached))
			}
			clear(c)
			WantBytes(t, body[:size], want[:bodySize])
			WantBytes(t, head, wantHead[:headSize])
			if got := r.control.consumed.Load(); got != n+1 {
				t.Fatalf("after frame %d the count is %d", n, got)
			}
		}
	})
}

// Each 8 bytes of steps are a count for the consumer to claim, and the size of the next body to send.
// The count is relative to the first frame, and is also written over the other words and the cells.
func FuzzProducer(f *testing.F) {
	const full = wire.MaxBody
	for _, counts := range [][]uint32{{0, 0, 0, 0, 0, 1, 2, 3, 7}, {0, 0, 0, 0, 5}, {0, 0, 0, 0, 2, 2, 1}, {0, 0, 0, 0, math.MaxUint32}} {
		var steps []byte
		for _, count := range counts {
			steps = append(steps, words(count, full)...)
		}
		f.Add(uint32(0), steps)
		f.Add(uint32(math.MaxUint32-1), steps)
	}
	f.Add(uint32(0), slices.Repeat(words(0, 1), cellCount+1))

	r, content := sharedRing(f), Noise(1, wire.MaxBody+cellCount)
	f.Fuzz(func(t *testing.T, start uint32, steps []byte) {
		l := &lane{tx: producer{ring: r, sent: start, consumed: start}, rx: consumer{ring: ring{control: new(control)}}, doorbell: fakeDoorbell{}}
		var spans [][2]int // in the data area, of each frame
		for step := range slices.Chunk(steps[:min(len(steps)&^7, 8*2*cellCount)], 8) {
			count, size := binary.LittleEndian.Uint32(step), int(binary.LittleEndian.Uint32(step[4:])%(wire.MaxBody+1))
			copy(r.mapping, slices.Repeat(step[:4], cellsAt/4+cellCount*cellLen/4))
			r.control.consumed.Store(start + count)
			believed := l.tx.consumed - start
			hasRoom := l.CanSend(size)
			if now := l.tx.consumed - start; now < believed || int(now) > len(spans) {
				t.Fatalf("%d frames were sent, and the count went from %d to %d", len(spans), believed, now)
			}
			// Short of room, the producer must have looked at the count.
			if lie := count < believed || int(count) > len(spans); !hasRoom && lie {
				WantError(t, nextError(l), errs.ErrProtocol)
				return
			} else if !hasRoom {
				Check(t, nextError(l))
				if int(count) == len(spans) {
					t.Fatalf("an empty ring has no room for %d bytes", size)
				}
				continue
			}

			reader := consumer{ring: r, consumed: l.tx.sent}
			head, body := step, content[len(spans)%cellCount:][:size]
			_ = l.Send(&transport.Frame{Head: head, Body: [][]byte{body}, Size: size, Urgent: true})
			l.Flush()
			Check(t, reader.open())
			WantBytes(t, reader.head, head)
			WantBytes(t, reader.unread, body)

			var span [2]int
			if offset := int(reader.cell().offset); len(head)+size > cellRoom {
				span = [2]int{offset, offset + size}
			}
			unread := spans[l.tx.consumed-start:]
			if len(unread) >= cellCount || slices.ContainsFunc(unread, func(s [2]int) bool { return s[0] < span[1] && span[0] < s[1] }) {
				t.Fatalf("a frame at %v overwrote one of %v", span, unread)
			}
			spans = append(spans, span)
		}
	})
}

func nextError(l *lane) error {
	_, _, err := l.Next()
	return err
}

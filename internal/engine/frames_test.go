package engine

import (
	"bytes"
	"slices"
	"sync"
	"testing"

	"github.com/ferry-xfer/ferry/internal/mem/list"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file has the agent that a misbehaving peer is tested against, and the frames that such a peer sends.

// A target's memory and its store are each cut into these zones. The even ones are guard bytes.
const (
	readOnlyZone = 1 + 2*iota
	writeOnlyZone
	readIntoZone // not shared: where the agent's own reads go
	zoneCount

	zoneSize = 4096
)

// A byte's value says where it came from. Those that may be read are under 0x80.
const privateByte, foreignByte = 0xee, 0xdd

// The share IDs are fixed, so that a fuzzer's input means the same in every run.
const (
	readOnlyID = 1 + iota
	writeOnlyID
	readOnlyStoreID
	writeOnlyStoreID
)

type target struct {
	*Agent
	memory, stored *Region
	store          *sliceStore
	original       []byte
}

func newTarget(t *testing.T, a *Agent) *target {
	e := &target{Agent: a, original: Filled(privateByte, zoneCount*zoneSize)}
	for i := range zoneSize {
		zoneOf(e.original, readOnlyZone)[i] = byte(i % 127)
	}
	e.store = &sliceStore{content: bytes.Clone(e.original)}
	e.memory, e.stored = Must(a.Register(bytes.Clone(e.original))), Must(a.Attach(e.store))
	for i, zone := range []*list.List{zoneIn(e.memory, readOnlyZone), zoneIn(e.memory, writeOnlyZone), zoneIn(e.stored, readOnlyZone), zoneIn(e.stored, writeOnlyZone)} {
		s := Must(a.Share(zone, ShareOptions{Name: string(rune('1' + i)), Readable: i%2 == 0, Writable: i%2 == 1}))
		a.mu.Lock()
		delete(a.sharesByID, s.descriptor.ID)
		s.descriptor.ID = uint64(readOnlyID + i)
		a.sharesByID[s.descriptor.ID] = s
		a.mu.Unlock()
	}

	memory := e.memory.Bytes()
	t.Cleanup(func() {
		Check(t, a.Close())
		for _, content := range [][]byte{memory, e.store.content} {
			for zone := range zoneCount {
				if zone != writeOnlyZone && zone != readIntoZone && !bytes.Equal(zoneOf(content, zone), zoneOf(e.original, zone)) {
					t.Errorf("zone %d has changed, though no peer may write to it", zone)
				}
			}
		}
	})
	return e
}

func zoneOf(content []byte, zone int) []byte { return content[zone*zoneSize:][:zoneSize] }

// zoneIn lists a zone as two pieces out of order, so that a share's offsets are not its region's.
func zoneIn(r *Region, zone int64) *list.List {
	return list.Blocks(r.Region, zoneSize/2).Pick([]int{int(2*zone + 1), int(2 * zone)})
}

// A sliceStore waits for as long as a test holds its lock.
type sliceStore struct {
	sync.Mutex
	content []byte
}

func (s *sliceStore) Size() int64  { return int64(len(s.content)) }
func (s *sliceStore) Close() error { return nil }

func (s *sliceStore) ReadAt(p []byte, off int64) (int, error) {
	s.Lock()
	defer s.Unlock()
	return copy(p, s.content[off:]), nil
}

func (s *sliceStore) WriteAt(p []byte, off int64) (int, error) {
	s.Lock()
	defer s.Unlock()
	return copy(s.content[off:], p), nil
}

// A rawFrame need not keep any rule. Its body is size foreign bytes.
type rawFrame struct {
	lane int
	head []byte
	size int
}

var foreignBytes = Filled(foreignByte, wire.MaxBody)

func frameOf(h wire.Header, size int, rest ...[]byte) rawFrame {
	return rawFrame{head: append(h.Append(nil), slices.Concat(rest...)...), size: size}
}

func (f rawFrame) onBulkLane() rawFrame {
	f.lane = 1
	return f
}

// extentsOf encodes the same extent count times.
func extentsOf(share uint64, off, length int64, count int) []byte {
	var w wire.ExtentWriter
	for range count {
		w.Add(wire.Extent{Share: share, Off: off, Len: length})
	}
	return w.Bytes
}

func readFrame(slot uint16, share uint64, off, length int64) rawFrame {
	return frameOf(wire.Header{Op: wire.OpRead, Slot: slot}, 0, extentsOf(share, off, length, 1))
}

func largestRead(slot uint16, share uint64) rawFrame {
	return frameOf(wire.Header{Op: wire.OpRead, Slot: slot}, 0, extentsOf(share, 0, zoneSize, wire.MaxBody/zoneSize))
}

func writeFrame(slot uint16, share uint64, off, length int64) rawFrame {
	return frameOf(wire.Header{Op: wire.OpWrite, Slot: slot}, int(length), extentsOf(share, off, length, 1))
}

// piggybackFrame is a write of 8 bytes with a notification, which it claims is of the given size.
func piggybackFrame(share uint64, notification []byte, claimed uint32) rawFrame {
	return frameOf(wire.Header{Op: wire.OpWrite, Flags: wire.FlagNotify, Arg: claimed}, 8, notification, extentsOf(share, 0, 8, 1))
}

func notifyFrame(slot uint16, channel uint8, whole uint32, size int) rawFrame {
	return frameOf(wire.Header{Op: wire.OpNotify, Slot: slot, Channel: channel, Flags: wire.FlagNotify, Arg: whole}, size)
}

func fragmentFrame(slot uint16, size int) rawFrame {
	return frameOf(wire.Header{Op: wire.OpNotify, Slot: slot}, size)
}

func replyFrame(slot uint16, status wire.Status, size int, rest ...[]byte) rawFrame {
	return frameOf(wire.Header{Op: wire.OpReply, Slot: slot, Arg: uint32(status)}, size, rest...)
}

func creditFrame(credit uint32, seen uint64) rawFrame {
	return frameOf(wire.Header{Op: wire.OpCredit, Arg: credit}, 0, wire.Receipts{Started: seen}.Append(nil))
}

func reportFrame(r wire.Report) rawFrame {
	return frameOf(wire.Header{Op: wire.OpReport}, 0, r.Append(nil))
}

// terminalCommands would clear a screen and forge a line of a log.
const terminalCommands = "\x1b[2J\nforged line"

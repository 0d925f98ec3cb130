package engine

import (
	"encoding/binary"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A violation is something for which a peer is dropped, and the cause that must be given.
type violation struct {
	name, cause string
	commit      func(*rawPeer)
}

func sends(frames ...rawFrame) func(*rawPeer) { return func(p *rawPeer) { p.send(frames...) } }

func littleEndian(words ...uint32) []byte {
	return Must(binary.Append(nil, binary.LittleEndian, words))
}

// answers has the owner ask for something in slot 0, and sends the frames in reply. The request must
// fail with the peer.
func answers(op wire.Op, frames ...rawFrame) func(*rawPeer) {
	return func(p *rawPeer) {
		s, ctx := p.fixture, Context(p.t)
		result := Begin(func() error {
			if op == wire.OpOpen {
				return ErrOf(p.seen.Open(ctx, "theirs"))
			}
			return s.Copy(ctx, zoneIn(s.memory, readIntoZone), list.Range(region.New(region.Remote, zoneSize, p.seen), 0, zoneSize), nil)
		})
		p.expect(op)
		p.send(frames...)
		WantError(p.t, Await(p.t, result, "the owner's request"), errs.ErrPeerLost)
	}
}

func readOfGroup(length, count uint32) rawFrame {
	return frameOf(wire.Header{Op: wire.OpRead}, 0, littleEndian(readOnlyID, 0, length, count, 0, 0))
}

var frameViolations = []violation{
	{"unknown operation", "operation 99", sends(frameOf(wire.Header{Op: 99}, 0))},
	{"junk in a frame", "in slot", sends(rawFrame{head: Noise(1, 100), size: 100})},
	{"delegated write in an unreserved slot", "slot 64, which is not reserved", sends(frameOf(wire.Header{Op: wire.OpDelegate, Slot: wire.ReservedSlots}, 0))},
	{"reply to an unreserved slot", "slot 4095, which was not sent", sends(replyFrame(wire.Slots-1, wire.StatusNoRoom, 0))},
	{"channel too high", "channel 4", sends(notifyFrame(0, wire.Channels, 0, 0))},
	{"request for lanes to the acceptor", "cannot dial them", sends(frameOf(wire.Header{Op: wire.OpGrow, Arg: 3}, 0))},
	{"ping with a body", "with a body", sends(frameOf(wire.Header{Op: wire.OpPing}, 1))},

	{"overflowing offset", "an extent at offset", sends(writeFrame(0, writeOnlyID, math.MaxInt64-3, 8))},
	{"negative offset", "an extent at offset", sends(readFrame(0, readOnlyID, -8, 8))},
	{"huge count", "4294967295 extents", sends(readOfGroup(1, math.MaxUint32))},
	{"huge length", "of 4294967295 bytes", sends(readOfGroup(math.MaxUint32, 1))},
	{"overlong write", "9 bytes to extents of 8", sends(frameOf(wire.Header{Op: wire.OpWrite}, 9, extentsOf(writeOnlyID, 0, 8, 1)))},
	{"short write", "7 bytes to extents of 8", sends(frameOf(wire.Header{Op: wire.OpWrite}, 7, extentsOf(writeOnlyID, 0, 8, 1)))},
	{"reused slot", "slot 5 is still in use", func(p *rawPeer) {
		p.fixture.store.Lock() // so that the first cannot be answered
		defer p.fixture.store.Unlock()
		p.send(readFrame(5, readOnlyStoreID, 0, 8), readFrame(5, readOnlyID, 0, 8))
		p.wantDropped("slot 5")
	}},

	{"unasked reply", "slot 0, which was not sent", sends(replyFrame(0, wire.StatusOK, 0))},
	{"reply to another slot", "slot 1, which was not sent", answers(wire.OpRead, replyFrame(1, wire.StatusOK, zoneSize))},
	{"long reply", "4097 bytes where 4096", answers(wire.OpRead, replyFrame(0, wire.StatusOK, zoneSize+1))},
	{"short reply", "4095 bytes where 4096", answers(wire.OpRead, replyFrame(0, wire.StatusOK, zoneSize-1))},
	{"failure with a body", "4096 bytes where 0", answers(wire.OpRead, replyFrame(0, wire.StatusFailed, zoneSize))},
	{"bad share descriptor", "malformed share descriptor", answers(wire.OpOpen, replyFrame(0, wire.StatusOK, 0, wire.Descriptor{Size: -1}.Append(nil)))},

	{"huge notification", "a notification of 2147483648 bytes", sends(notifyFrame(0, 0, 1<<31, 0))},
	{"notification just too large", "a notification of 4194305 bytes", sends(notifyFrame(0, 0, wire.MaxNotification+1, 0))},
	{"channel never opened", "on credit of 0", sends(notifyFrame(0, 1, 0, 0))},
	{"notification beyond credit", "a notification of 1 bytes on credit of 0", func(p *rawPeer) {
		const fragments = wire.MaxNotification / wire.MaxBody
		for id := range uint16(2 * fragments) {
			if id%fragments == 0 {
				p.send(notifyFrame(id, 0, wire.MaxNotification, wire.MaxBody))
			} else {
				p.send(fragmentFrame(id, wire.MaxBody))
			}
		}
		p.send(notifyFrame(2*fragments, 0, 1, 1))
	}},
	{"unexpected fragment", "fits no notification", sends(fragmentFrame(0, 0))},
	{"overlong fragment", "fits no notification", sends(notifyFrame(0, 0, 8, 4), fragmentFrame(1, 5))},
	{"long piggybacked notification", "1025 bytes is piggybacked", sends(piggybackFrame(writeOnlyID, make([]byte, 1025), 1025))},
	{"missing piggybacked notification", "100 bytes is piggybacked", sends(piggybackFrame(writeOnlyID, nil, 100))},
	{"notification piggybacked to a store", "write to a store", sends(piggybackFrame(writeOnlyStoreID, nil, 0))},

	{"short report", "a report of 0 bytes", sends(frameOf(wire.Header{Op: wire.OpReport}, 0))},
	{"report with a huge notification", "a notification of 4294967295 bytes", sends(frameOf(wire.Header{Op: wire.OpReport}, 0, littleEndian(1, 0, 0, 0, 0, 0, math.MaxUint32)))},
	{"short delegated write", "a delegated write of 0 bytes", sends(frameOf(wire.Header{Op: wire.OpDelegate}, 0))},
	{"delegated write that overflows", "a delegated write of 2 bytes at offset", sends(frameOf(wire.Header{Op: wire.OpDelegate}, 0, wire.Delegation{Into: wire.Extent{Off: math.MaxInt64, Len: 2}}.Append(nil)))},
	{"pulled write with a huge layout", "a layout of 4194305 bytes", sends(frameOf(wire.Header{Op: wire.OpDelegate}, 0,
		wire.Delegation{Into: wire.Extent{Len: 1}, Exposed: wire.MaxPulledLayout + 1, Scatter: []wire.Extent{{Len: 1}}}.Append(nil)))},
	{"part of a share's ID", "share IDs of 4 bytes", sends(frameOf(wire.Header{Op: wire.OpValidate}, 0, littleEndian(1)))},
	{"ping with no stamp", "a ping of 0 bytes", sends(frameOf(wire.Header{Op: wire.OpPing}, 0))},
	{"credit with no receipts", "receipts of 0 bytes", sends(frameOf(wire.Header{Op: wire.OpCredit, Arg: 1}, 0))},
}

// Only TCP has a stream of bytes, and bulk lanes.
var streamViolations = []violation{
	{"junk bytes", "a frame with a head of", func(p *rawPeer) { p.writeRaw(Noise(1, 1000)) }},
	{"huge head", "a head of 1073741824 bytes", func(p *rawPeer) { p.writeRaw(littleEndian(1<<30, 0)) }},
	{"huge body", "a body of 1073741824", func(p *rawPeer) { p.writeRaw(littleEndian(8, 1<<30)) }},
	{"notification on a bulk lane", "a notification on a bulk lane", sends(notifyFrame(0, 0, 0, 0).onBulkLane())},
	{"report on a bulk lane", "a report on a bulk lane", sends(reportFrame(wire.Report{Serial: 1}).onBulkLane())},
	{"credit on a bulk lane", "credit on a bulk lane", sends(creditFrame(1, 0).onBulkLane())},
}

func (s *fixture) wantEachDropped(t *testing.T, violations []violation) {
	for _, o := range violations {
		t.Run(o.name, func(t *testing.T) {
			p := s.handshake(t).link()
			s.undisturbedBy(t, func() {
				// Enough for a peer's whole credit, and far less than any length that is claimed here.
				if allocated := AllocatedBy(func() { o.commit(p); p.wantDropped(o.cause) }); allocated > 32<<20 {
					t.Errorf("%d bytes were allocated", allocated)
				}
			})
			WantError(t, p.seen.Err(), errs.ErrProtocol, "broke: protocol violation") // at once, with no wait for a redial
		})
	}
}

func TestAPeerThatBreaksTheProtocolIsDroppedAlone(t *testing.T) {
	onRealTransports(t, func(t *testing.T, over transport.Transport) {
		s := newFixture(t, over, Patience)
		s.wantEachDropped(t, frameViolations)
		if over.Name() == "tcp" {
			s.wantEachDropped(t, streamViolations)
		}
	})
}

func TestAPeerThatFallsSilentIsDroppedAlone(t *testing.T) {
	onRealTransports(t, func(t *testing.T, over transport.Transport) {
		t.Parallel()
		s := newFixture(t, over, time.Second)
		prefixes := [][]byte{nil}
		if over.Name() == "tcp" {
			write := append(littleEndian(32, 8), writeFrame(0, writeOnlyID, 0, 8).head...)
			prefixes = append(prefixes, write[:4], write[:12], append(write, foreignByte)) // parts of a prefix, a header and a body
		}
		var peers []*rawPeer
		for _, words := range prefixes {
			p := s.handshake(t).link()
			p.writeRaw(words)
			peers = append(peers, p)
		}
		for _, p := range peers {
			s.undisturbedBy(t, func() {})
			s.undisturbedBy(t, func() { p.wantDropped("silent for 1s") })
		}
	})
}

func TestAPeerThatNeverReadsCostsBoundedMemory(t *testing.T) {
	onRealTransports(t, func(t *testing.T, over transport.Transport) {
		s := newFixture(t, over, Patience)
		// Memory is sent from where it lies. A store takes one buffer for each reserved slot, and a few for all the others.
		const slack, slots = 16 << 20, 4 * wire.ReservedSlots
		for key, limit := range map[uint64]uint64{readOnlyID: slack, readOnlyStoreID: slack + (wire.ReservedSlots+storeDepth)*wire.MaxBody} {
			p := s.handshake(t).link()
			allocated := AllocatedBy(func() {
				for id := range uint16(slots) {
					p.send(largestRead(id, key))
				}
				s.undisturbedBy(t, func() { WantPending(t, p.seen.Done(), "a peer that is only slow") })
				// It can ask for no more without using a slot again.
				for id := range uint16(slots) {
					p.send(largestRead(id, key))
				}
				p.wantDropped("still in use")
			})
			if allocated > limit {
				t.Errorf("share %d: %d bytes were allocated", key, allocated)
			}
		}
	})
}

func TestAPeersTextStaysQuoted(t *testing.T) {
	onRealTransports(t, func(t *testing.T, over transport.Transport) {
		wantQuoted := func(err error) {
			t.Helper()
			WantError(t, err, nil, strconv.Quote(terminalCommands))
			WantPlainText(t, err)
		}
		owner, other := newAgent(t, over), newAgent(t, over)
		other.self.Name = terminalCommands
		peer := Must(other.Connect(Context(t), owner.Ticket()))
		seen := owner.peerOf(other.self.Instance)
		wantQuoted(owner.Copy(Cancelled(), list.Empty, list.Range(region.New(region.Remote, 0, seen), 0, 0), nil))

		// The other agent is dropped by itself when the answer comes, since its engine never asked.
		inject(peer, reportFrame(wire.Report{Serial: 1, Detail: terminalCommands}).head, nil)
		event := Must(owner.NextEvent(Context(t)))
		for event.Kind != CopyFailed {
			event = Must(owner.NextEvent(Context(t)))
		}
		wantQuoted(event.Err)

		p := newFixture(t, over, Patience).handshake(t).link()
		result := Begin(func() error { return ErrOf(p.seen.Open(t.Context(), "theirs")) })
		p.expect(wire.OpOpen)
		p.send(replyFrame(0, wire.StatusFailed, 0, []byte(terminalCommands)))
		wantQuoted(Await(t, result, "Open"))
	})
}

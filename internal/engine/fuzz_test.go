package engine

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/conn"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A fakeLane is a lane on which the test plays the peer. It checks every frame that the agent sends.
type fakeLane struct {
	t *testing.T

	mu           sync.Mutex
	next         *rawFrame
	unread, step int              // of the body, and the most that one Read takes
	owed         [wire.Slots]int  // replies
	forbidden    [wire.Slots]bool // the request must not succeed
}

func (p *fakeLane) feed(f rawFrame, step int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.next, p.step = &f, step
}

func (p *fakeLane) Sleep(bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.next == nil && p.unread == 0
}

func (p *fakeLane) Next() ([]byte, int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.next
	if p.unread > 0 {
		p.t.Errorf("%d bytes of a body were left unread", p.unread)
	}
	if f == nil {
		return nil, 0, nil
	}
	if h, rest, err := wire.ParseHeader(f.head); err == nil && (h.Op <= wire.OpNotify || h.Op == wire.OpReport || h.Op == wire.OpDelegate || h.Op == wire.OpValidate) {
		p.owed[h.Slot]++
		p.forbidden[h.Slot] = exceedsShares(h, rest)
	}
	p.next, p.unread = nil, f.size
	return f.head, f.size, nil
}

// exceedsShares reports whether a request reaches beyond what a target shares.
func exceedsShares(h wire.Header, rest []byte) bool {
	keys := map[wire.Op][]uint64{wire.OpRead: {readOnlyID, readOnlyStoreID}, wire.OpWrite: {writeOnlyID, writeOnlyStoreID}}[h.Op]
	if h.Op == wire.OpWrite && h.Flags&wire.FlagNotify != 0 {
		rest = rest[min(int(h.Arg), len(rest)):]
	}
	extents, _, _ := wire.ParseExtents(nil, rest)
	return keys != nil && slices.ContainsFunc(extents, func(e wire.Extent) bool { return !slices.Contains(keys, e.Share) || e.Off+e.Len > zoneSize })
}

func (p *fakeLane) Read(into [][]byte, size int, _ memcopy.Mode) (n int, _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	room := 0
	for _, piece := range into {
		room += len(piece)
		n += copy(piece, foreignBytes[n:min(size, p.step)])
	}
	if room != size || size != p.unread {
		p.t.Errorf("a read of %d bytes into %d, with %d to come", size, room, p.unread)
	}
	p.unread -= n
	return n, nil
}

func (p *fakeLane) Send(f *transport.Frame) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	body := slices.Concat(f.Body...)
	h, rest, err := wire.ParseHeader(f.Head)
	err = errors.Join(err, wire.CheckFrame(uint32(len(f.Head)), uint32(f.Size)))
	if err != nil || len(body) != f.Size {
		p.t.Errorf("the agent sent %d bytes as %d, in a frame with error %v", len(body), f.Size, err)
	} else if h.Op == wire.OpReply {
		p.owed[h.Slot]--
		if p.owed[h.Slot] < 0 {
			p.t.Errorf("the agent answered slot %d unasked", h.Slot)
		} else if p.forbidden[h.Slot] && wire.Status(h.Arg) == wire.StatusOK {
			p.t.Errorf("the agent granted slot %d more than is shared", h.Slot)
		}
	}
	if bytes.IndexByte(body, privateByte) >= 0 || bytes.IndexByte(body, foreignByte) >= 0 || bytes.Contains(rest, Filled(privateByte, 4)) {
		p.t.Errorf("the agent sent bytes that may not be read, in %+v", h)
	}
	return nil
}

func (*fakeLane) CanSend(int) bool { return true }
func (*fakeLane) OnReady(func())   {}
func (*fakeLane) Awake()           {}
func (*fakeLane) Flush()           {}
func (*fakeLane) Trim()            {}
func (*fakeLane) Close()           {}

// In a script, each frame is a byte of these flags, the size of its head after the header (1 byte),
// the size of its body (2) and its head. The top five bits of the flags cut its body into reads.
const (
	toBulkLane = 1 << iota
	revokeFirst
	cancelFirst
)

func scriptOf(flags byte, frames ...rawFrame) (script []byte) {
	for _, f := range frames {
		script = append(script, flags|byte(f.lane), byte(len(f.head)-wire.HeaderSize))
		script = append(binary.LittleEndian.AppendUint16(script, uint16(f.size)), f.head...)
	}
	return script
}

func cutScript(script []byte) (flags byte, f rawFrame, rest []byte) {
	if len(script) < 4 || len(script) < 4+wire.HeaderSize+int(script[1]) {
		return 0, f, nil
	}
	end := 4 + wire.HeaderSize + int(script[1])
	return script[0], rawFrame{int(script[0] & toBulkLane), script[4:end:end], int(binary.LittleEndian.Uint16(script[2:]))}, script[end:]
}

// startRequests leaves a read, a write and an Open on the first lane in slots 0 to 2, a read into the
// store on the bulk lane in slot 0, and the write's notification waiting for credit.
func startRequests(t *testing.T, e *target, p *Peer) []*Request {
	remote := list.Range(region.New(region.Remote, zoneSize, p), 0, zoneSize)
	open := p.newRequest(kindQuery)
	open.query, open.size = &query{op: wire.OpOpen, rest: []byte("theirs")}, 1
	requests := []*Request{
		Must(e.Prepare(zoneIn(e.memory, readIntoZone), remote)), Must(e.Prepare(remote, zoneIn(e.memory, readOnlyZone))), open,
		Must(e.Prepare(zoneIn(e.stored, readIntoZone), remote)),
	}
	for i, notification := range [][]byte{nil, []byte("note"), nil, nil} {
		Check(t, requests[i].Start(t.Context(), notification))
	}
	return requests
}

// progressUntilIdle progresses a link until it has taken every frame and sent all that it can, or has broken.
func progressUntilIdle(t *testing.T, k *link) {
	deadline := time.Now().Add(Patience)
	for _, l := range k.lanes() {
		for busy := true; busy && !isClosed(k.broken); runtime.Gosched() {
			busy = !l.take() || stepOnce(l)
			if time.Now().After(deadline) {
				t.Fatal("the lane never became idle")
			}
		}
	}
}

func stepOnce(l *lane) (busy bool) {
	defer l.drop() // even in a panic, or closing the agent would hang and hide it
	return l.step() || (!l.ended && (l.out.hasOutput() || l.responder.serving != 0))
}

func FuzzLane(f *testing.F) {
	const half = zoneSize / 2
	for _, frames := range [][]rawFrame{
		{readFrame(0, readOnlyID, 1, half), readFrame(0, readOnlyStoreID, 0, zoneSize).onBulkLane(), frameOf(wire.Header{Op: wire.OpOpen}, 0, []byte("1"))},
		{writeFrame(0, writeOnlyID, 1, half), writeFrame(1, writeOnlyStoreID, 0, zoneSize), writeFrame(0, writeOnlyID, 0, 9).onBulkLane()},
		{readFrame(0, writeOnlyID, 0, 8), readFrame(0, writeOnlyStoreID, 0, 8), readFrame(0, readOnlyID, 1, zoneSize)},
		{writeFrame(0, readOnlyID, 0, 8), writeFrame(0, readOnlyStoreID, 0, 8), writeFrame(0, writeOnlyID, zoneSize, 1)},
		{frameOf(wire.Header{Op: wire.OpRead}, 0, extentsOf(readOnlyID, 0, 8, 2), extentsOf(writeOnlyID, 0, 8, 1))},
		{frameOf(wire.Header{Op: wire.OpWrite}, 16, extentsOf(writeOnlyID, 0, 8, 1), extentsOf(readOnlyID, 0, 8, 1))},
		{writeFrame(0, 99, 0, 8), writeFrame(0, writeOnlyID, math.MaxInt64, 8)},
		{piggybackFrame(writeOnlyID, []byte("note"), 4), piggybackFrame(readOnlyID, nil, 0), piggybackFrame(writeOnlyStoreID, nil, 0)},
		{notifyFrame(0, 0, 9, 4), notifyFrame(0, 0, 9, 5), fragmentFrame(0, 4), notifyFrame(0, 0, 0, 0), notifyFrame(0, 1, 0, 0)},
		{replyFrame(0, 0, zoneSize), replyFrame(1, 0, 0), replyFrame(2, 0, 0, wire.Descriptor{Size: 9}.Append(nil)), creditFrame(1000, 0), replyFrame(0, 0, 0)},
		{replyFrame(0, 0, zoneSize).onBulkLane(), replyFrame(0, 2, 0, []byte(terminalCommands)), replyFrame(1, 9, 0), replyFrame(2, 0, 0)},
		{replyFrame(0, 0, zoneSize+1)},
		{replyFrame(0, 0, 0)},
		{reportFrame(wire.Report{Serial: 1, Share: writeOnlyID, Detail: terminalCommands}), creditFrame(math.MaxUint32, math.MaxUint64)},
		{frameOf(wire.Header{Op: wire.OpPing}, 0, wire.Ping{}.Append(nil)), frameOf(wire.Header{Op: wire.OpGoodbye}, 0).onBulkLane(), frameOf(wire.Header{Op: wire.OpGoodbye}, 0)},
	} {
		f.Add(scriptOf(0, frames...))
		f.Add(scriptOf(3<<3|revokeFirst|cancelFirst, frames...))
		f.Add(scriptOf(5<<3, frames...))
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		e := newTarget(t, newAgent(t))
		memory, revocable := e.memory.Bytes(), e.shareByID(writeOnlyID)
		raw := []*fakeLane{{t: t}, {t: t}}
		attrs := transport.Attributes{Path: "fake", SmallChunk: zoneSize, Chunk: wire.MaxBody, MaxInFlight: wire.MaxBody}
		p := Must(e.addPeer(handshake.Identity{Name: "fuzzer", PeerTimeout: time.Hour}, "", conn.Link{Link: &transport.Link{Lanes: []transport.Lane{raw[0], raw[1]}, Attributes: attrs}}, nil))
		k, requests := p.currentLink(), startRequests(t, e, p)
		progressUntilIdle(t, k)

		released := make(map[int][]byte) // what a zone held when the peer lost its right to it
		release := func(zone int, end func()) {
			end()
			if released[zone] == nil {
				released[zone] = bytes.Clone(zoneOf(memory, zone))
			}
		}
		for range 2 * wire.ReservedSlots {
			flags, frame, rest := cutScript(script)
			script = rest
			if frame.head == nil || p.Err() != nil || isClosed(k.broken) {
				break
			}
			if flags&revokeFirst != 0 {
				release(writeOnlyZone, revocable.Close)
			}
			if flags&cancelFirst != 0 {
				release(readIntoZone, requests[0].Close)
			}
			raw[frame.lane].feed(frame, wire.MaxBody/(1+512*int(flags>>3)))
			progressUntilIdle(t, k)
			if frame.head[0] == byte(wire.OpGoodbye) && frame.lane == 0 {
				break
			}
		}
		if isClosed(k.broken) {
			Await(t, p.Done(), "the peer to be dropped")
		}
		if err := p.Err(); err != nil && !strings.Contains(err.Error(), "closed its end") {
			WantError(t, err, errs.ErrPeerLost)
			WantError(t, err, errs.ErrProtocol)
		}
		p.Close()

		for i, r := range requests {
			if done, err := r.Poll(); !done {
				t.Fatalf("request %d has outlived its peer", i)
			} else if err != nil {
				WantPlainText(t, err)
			} else if dst := map[int][]byte{0: memory, 3: e.store.content}[i]; dst != nil {
				WantBytes(t, zoneOf(dst, readIntoZone), foreignBytes[:zoneSize])
			}
		}
		for zone, want := range released {
			WantBytes(t, zoneOf(memory, zone), want)
		}
		wantConsistentQueues(t, e.Agent, p)
	})
}

// wantConsistentQueues reads what a peer that is gone has left, after which it must hold no credit.
func wantConsistentQueues(t *testing.T, a *Agent, p *Peer) {
	if a.unread() > quota {
		t.Fatalf("%d bytes of notifications are queued", a.unread())
	}
	for ErrOf(a.NextNotification(Cancelled(), ApplicationChannel)) == nil {
		continue
	}
	if a.unread() != 0 || p.inboxCredit != [wire.Channels]creditState{} {
		t.Fatalf("%d bytes of notifications are left, and the credit is %+v", a.unread(), p.inboxCredit)
	}
	for event, err := a.NextEvent(Cancelled()); err == nil; event, err = a.NextEvent(Cancelled()) {
		if event.Err != nil {
			WantPlainText(t, event.Err)
		}
	}
}

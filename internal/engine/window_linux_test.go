package engine

import (
	"context"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A longLink joins two agents through a delay line.
type longLink struct {
	*testing.T
	initiator, owner *Agent
	peer             *Peer
	line             *fault.DelayLine
	budget           int64
}

func newLongLink(t *testing.T, budget int64) *longLink {
	limit := func(c *Config) { c.Limits.Budget = budget }
	k := &longLink{T: t, initiator: newAgentWith(t, limit), owner: newAgentWith(t, limit), budget: budget}
	k.line = fault.NewDelayLine(t, k.owner.Addr(), 5*time.Millisecond, 0)
	k.peer = withBulkLanes(t, Must(k.initiator.Connect(Context(t), k.line.Reroute(k.owner.Ticket()))))
	return k
}

func (k *longLink) open(l *list.List) *list.List {
	share := Must(k.owner.Share(l, ShareOptions{Readable: true, Writable: true}))
	return list.Range(Must(k.peer.Open(Context(k), share.Name())).Region, 0, l.Size())
}

func (k *longLink) widen() { widen(k.peer) }

func (k *longLink) sumOfLanes(value func(*sendQueue) int) (sum int) {
	for _, l := range k.peer.currentLink().lanes() {
		l.queue.mu.Lock()
		sum += value(&l.queue)
		l.queue.mu.Unlock()
	}
	return sum
}

func (k *longLink) inFlight() int { return k.sumOfLanes(func(q *sendQueue) int { return q.inFlight }) }

func (k *longLink) wantAllRepaid() {
	Eventually(k, "both budgets to be whole", func() bool { return k.owner.budget.Load() == k.budget && k.initiator.budget.Load() == k.budget })
}

func memoryList(a *Agent, memory []byte) *list.List {
	return list.Range(Must(a.Register(memory)).Region, 0, int64(len(memory)))
}

func storeList(a *Agent, s *sliceStore) *list.List {
	return list.Range(Must(a.Attach(s)).Region, 0, s.Size())
}

// startWrites starts a write of each word of source, with its number as the notification.
func (k *longLink) startWrites(ctx context.Context, source []byte, into func(i int) *list.List) (writes []*Request) {
	for i := range len(source) / 8 {
		r := Must(k.initiator.Prepare(into(i), k.initiator.listOf(source[8*i:][:8])))
		Check(k, r.Start(ctx, binary.LittleEndian.AppendUint32(nil, uint32(i))))
		writes = append(writes, r)
	}
	return writes
}

func wordOf(l *list.List, i int) *list.List { return l.Cut(list.ByteRange{Off: int64(8 * i), Len: 8}) }

func TestManySmallCopiesOpenTheWindow(t *testing.T) {
	k, source, target := newLongLink(t, DefaultLimits.Budget), Noise(1, 8*2048), make([]byte, 8*2048)
	remote := k.open(memoryList(k.owner, target))
	Eventually(t, "more than the reserved slots to be used", func() bool {
		for _, r := range k.startWrites(Context(t), source, func(i int) *list.List { return wordOf(remote, i) }) {
			Check(t, r.Wait())
		}
		for i := range len(source) / 8 {
			if n := Must(k.owner.NextNotification(Context(t), ApplicationChannel)); binary.LittleEndian.Uint32(n.Data) != uint32(i) {
				t.Fatalf("got notification %v in place %d", n.Data, i)
			}
		}
		return k.sumOfLanes(func(q *sendQueue) int { return len(q.unreserved) }) > wire.ReservedSlots
	})
	WantBytes(t, target, source)
}

func TestABreakUnderAWideWindowLosesAndRepeatsNoNotification(t *testing.T) {
	const count = 1000
	k, source, target := newLongLink(t, DefaultLimits.Budget), Noise(1, 8*count), make([]byte, 8*count)
	remote, ended := k.open(memoryList(k.owner, target)), list.Range(k.peer.regionOf(wire.Descriptor{ID: 1, Size: 8, Writable: true}), 0, 8)
	k.widen()
	old, owners := k.peer.currentLink(), k.owner.Peers()[0].currentLink()
	Eventually(t, "the owner's lane", owners.first.take)
	writes := k.startWrites(Context(t), source, func(i int) *list.List {
		if i%7 == 0 {
			return ended
		}
		return wordOf(remote, i)
	})
	Eventually(t, "every write to leave", func() bool { return k.inFlight() == count })
	Eventually(t, "the initiator's lane", old.first.take) // so that it reads no reply
	owners.first.leave()
	Eventually(t, "the writes to arrive", func() bool { return k.owner.inboxes[ApplicationChannel].delivered.Load() > count/2 })
	old.abort(errReplaced)
	Eventually(t, "the lane to stop", func() bool { return old.first.state.Load()&stopped != 0 })
	old.first.drop()

	for i, r := range writes {
		if i%7 == 0 {
			WantError(t, r.Wait(), errs.ErrRevoked)
			continue
		}
		Check(t, r.Wait())
		if n := Must(k.owner.NextNotification(Context(t), ApplicationChannel)); binary.LittleEndian.Uint32(n.Data) != uint32(i) {
			t.Fatalf("got notification %v in place of %d", n.Data, i)
		}
	}
	WantError(t, ErrOf(k.owner.NextNotification(Cancelled(), ApplicationChannel)), context.Canceled)
}

func TestStoresUnderAWideWindowKeepToTheBudget(t *testing.T) {
	const size, budget = 48 * wire.MaxBody, 6 * wire.MaxBody
	content := Noise(1, size)
	for _, way := range []string{"write to a store", "write from a store", "read of a store", "read into a store"} {
		t.Run(way, func(t *testing.T) {
			k, store, memory := newLongLink(t, budget), &sliceStore{content: make([]byte, size)}, make([]byte, size)
			var dst, src *list.List
			from, to := memory, store.content
			switch way {
			case "write to a store":
				dst, src = k.open(storeList(k.owner, store)), k.initiator.listOf(memory)
			case "write from a store":
				dst, src, from, to = k.open(memoryList(k.owner, memory)), storeList(k.initiator, store), to, from
			case "read of a store":
				dst, src, from, to = k.initiator.listOf(memory), k.open(storeList(k.owner, store)), to, from
			default:
				dst, src = storeList(k.initiator, store), k.open(memoryList(k.owner, memory))
			}
			copy(from, content)
			k.widen()
			r, goOn := Must(k.initiator.Prepare(dst, src)), sync.OnceFunc(store.Unlock)
			store.Lock()
			defer goOn()
			Check(t, r.Start(Context(t), []byte("done")))
			Eventually(t, "the window to be used", func() bool { return k.inFlight() > stagedDepth })
			switch way {
			case "write to a store":
				Eventually(t, "a refusal", func() bool { return k.sumOfLanes(func(q *sendQueue) int { return int(q.window.pausedUntil) }) != 0 })
			case "read into a store":
				time.Sleep(Pause)
				if n := k.inFlight(); n > stagedDepth+budget/wire.MaxBody {
					t.Errorf("%d chunks need a buffer", n)
				}
			}
			other := k.open(memoryList(k.owner, content[:4*wire.MaxBody]))
			Check(t, k.initiator.Copy(Context(t), k.initiator.listOf(make([]byte, other.Size())), other, nil))

			goOn()
			Check(t, r.Wait())
			Must(k.owner.NextNotification(Context(t), ApplicationChannel))
			WantBytes(t, to, content)
			k.wantAllRepaid()
		})
	}
}

// A countedStore counts the reads that have begun, each of which has a buffer.
type countedStore struct {
	*sliceStore
	reads atomic.Int32
}

func (s *countedStore) ReadAt(p []byte, off int64) (int, error) {
	s.reads.Add(1)
	return s.sliceStore.ReadAt(p, off)
}

func TestReadsOfManySharesKeepToTheBudget(t *testing.T) {
	const shares, buffers = 4 * stagedSlots, 8
	k, store := newLongLink(t, buffers*bufferCost), &countedStore{sliceStore: &sliceStore{content: Noise(1, 8)}}
	stored, into, goOn := list.Range(Must(k.owner.Attach(store)).Region, 0, 8), make([]byte, 8*shares), sync.OnceFunc(store.Unlock)
	k.widen()
	store.Lock()
	defer goOn()
	var reads []*Request
	for i := range shares {
		remote := k.peer.OpenDescriptor(Must(k.owner.Share(stored, ShareOptions{Readable: true})).Descriptor())
		reads = append(reads, Must(k.initiator.Prepare(k.initiator.listOf(into[8*i:][:8]), list.Range(remote.Region, 0, 8))))
		Check(t, reads[i].Start(Context(t), nil))
	}
	Eventually(t, "the store to be read", func() bool { return store.reads.Load() >= stagedSlots })
	time.Sleep(Pause)
	if n, most := int(store.reads.Load()), stagedSlots*len(k.peer.currentLink().stripes())+buffers; n > most {
		t.Errorf("%d reads have a buffer, where at most %d may", n, most)
	}
	goOn()
	for i, r := range reads {
		Check(t, r.Wait())
		WantBytes(t, into[8*i:][:8], store.content)
	}
	k.wantAllRepaid()
}

func TestALinkThatEndsRepaysTheBudget(t *testing.T) {
	const size = 32 * wire.MaxBody
	k, store := newLongLink(t, DefaultLimits.Budget), &sliceStore{content: make([]byte, size)}
	r, goOn := Must(k.initiator.Prepare(k.open(storeList(k.owner, store)), k.initiator.listOf(make([]byte, size)))), sync.OnceFunc(store.Unlock)
	k.widen()
	store.Lock()
	defer goOn()
	Check(t, r.Start(Context(t), nil))
	Eventually(t, "the owner to borrow", func() bool { return k.owner.budget.Load() < k.budget-size/2 })
	k.peer.Close()
	goOn()
	k.wantAllRepaid()
}

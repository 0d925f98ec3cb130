package engine

import (
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// withBulkLanes waits until a link has the lanes that a large transfer would ask for.
func withBulkLanes(t testing.TB, p *Peer) *Peer {
	k := p.currentLink()
	growTo(t, p, 1+int(k.bulkLanes.Load()), 1+int(k.bulkLanes.Load()))
	return p
}

func growTo(t testing.TB, p *Peer, ask, want int) {
	k := p.currentLink()
	p.mu.Lock()
	k.grow(ask)
	p.mu.Unlock()
	Eventually(t, "more lanes", func() bool { return len(k.lanes()) == want })
}

// startWrite starts one of size bytes. Its result waits for it, and checks them.
func startWrite(t *testing.T, p *Peer, owner *Agent, size int) (finish func()) {
	source, target := Noise(1, size), make([]byte, size)
	share := Must(owner.Share(list.Range(Must(owner.Register(target)).Region, 0, int64(size)), ShareOptions{Writable: true}))
	write := Must(p.agent.Prepare(list.Range(p.OpenDescriptor(share.Descriptor()).Region, 0, int64(size)), p.agent.listOf(source)))
	Check(t, write.Start(Context(t), nil))
	return func() {
		Check(t, write.Wait())
		WantBytes(t, target, source)
	}
}

func TestALinkHasOneLaneUntilEitherSideStartsALargeTransfer(t *testing.T) {
	for side := range 2 {
		agents := []*Agent{newAgent(t), newAgent(t)}
		peers := []*Peer{Must(agents[0].Connect(Context(t), agents[1].Ticket())), agents[1].Peers()[0]}
		p, k := peers[side], peers[side].currentLink()
		startWrite(t, p, agents[1-side], 8)()
		time.Sleep(Pause)
		if len(k.lanes()) != 1 {
			t.Fatalf("a small write has left %d lanes", len(k.lanes()))
		}
		startWrite(t, p, agents[1-side], 8<<20)()
		for _, p := range peers {
			Eventually(t, "the bulk lanes", func() bool { return len(p.currentLink().lanes()) == 1+int(k.bulkLanes.Load()) })
		}
		growTo(t, p, 1000, k.MaxLanes)
		startWrite(t, p, agents[1-side], 8<<20)()
		if p.currentLink() != k {
			t.Fatal("the link was replaced")
		}
	}
}

func TestATransferGoesOnByTheFirstLaneIfNoOtherCanBeMade(t *testing.T) {
	owner := newAgent(t)
	proxy := Must(fault.NewProxy(owner.Addr()))
	defer proxy.Close()
	p := Must(newAgent(t).Connect(Context(t), proxy.Reroute(owner.Ticket())))
	k, silent := p.currentLink(), Must(net.Listen("tcp", "127.0.0.1:0"))
	proxy.SetTarget(silent.Addr().String())
	startWrite(t, p, owner, 8<<20)()
	Check(t, silent.Close())
	Eventually(t, "the dials to fail", func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return k.dialing == 0
	})
	startWrite(t, p, owner, 8<<20)()
	if p.currentLink() != k || len(k.lanes()) != 1 {
		t.Fatal("the link has changed")
	}
}

// The read may have no more chunks until those on the first lane are back, and that lane then takes none.
func TestAStagedTransferMovesToALaneThatComesLater(t *testing.T) {
	const size = 8 << 20
	owner, initiator := newAgentWithTimeout(t, time.Hour), newAgentWithTimeout(t, time.Hour) // so that no ping wakes a lane
	p := Must(initiator.Connect(t.Context(), owner.Ticket()))
	k, store := p.currentLink(), blockedStore{&sliceStore{content: make([]byte, size)}, make(chan struct{})}
	share := Must(owner.Share(list.Range(Must(owner.Attach(store)).Region, 0, size), ShareOptions{Readable: true}))
	read := Must(initiator.Prepare(initiator.listOf(make([]byte, size)), list.Range(p.OpenDescriptor(share.Descriptor()).Region, 0, size)))
	Check(t, read.Start(t.Context(), nil))
	Eventually(t, "the bulk lanes", func() bool { return len(k.lanes()) == 1+int(k.bulkLanes.Load()) })
	time.Sleep(Pause) // until they sleep
	close(store.goOn)
	Await(t, read.Done(), "the read")
	Check(t, read.Wait())
}

// The read may have no more chunks until those on the lane that is given up are back.
func TestAStagedTransferLeavesALaneThatHasNotHelped(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4)) // so that no lane is extra
	const size = 8 << 20
	owner, initiator := newAgentWithTimeout(t, time.Hour), newAgentWithTimeout(t, time.Hour) // so that no ping wakes a lane
	p := withBulkLanes(t, Must(initiator.Connect(t.Context(), owner.Ticket())))
	k, store := p.currentLink(), blockedStore{&sliceStore{content: make([]byte, size)}, make(chan struct{})}
	share := Must(owner.Share(list.Range(Must(owner.Attach(store)).Region, 0, size), ShareOptions{Readable: true}))
	read := Must(initiator.Prepare(initiator.listOf(make([]byte, size)), list.Range(p.OpenDescriptor(share.Descriptor()).Region, 0, size)))
	kept, dropped := k.lanes()[1], &k.lanes()[2].queue
	Eventually(t, "the first bulk lane", kept.take)
	Check(t, read.Start(t.Context(), nil))
	Eventually(t, "the second to take all that it may", func() bool {
		dropped.mu.Lock()
		defer dropped.mu.Unlock()
		return dropped.stagedChunks == stagedDepth
	})
	kept.leave()
	k.tuner.want = 1
	k.followTuner()
	time.Sleep(Pause) // until the lanes sleep
	queued := !dropped.isEmpty()
	close(store.goOn)
	Await(t, read.Done(), "the read")
	Check(t, read.Wait())
	if queued {
		t.Fatal("the read stayed in the queue of a lane that is not in use")
	}
}

func TestALaneThatOnlyTheDialerHasKeptBreaksTheLinkAtOnce(t *testing.T) {
	owner := newAgentWithTimeout(t, time.Hour) // so that no watchdog finds it
	p := Must(newAgentWithTimeout(t, time.Hour).Connect(Context(t), owner.Ticket()))
	k, theirs := p.currentLink(), owner.Peers()[0].currentLink()
	theirs.grower.Accept(theirs.discardLane, theirs.discardLane)
	startWrite(t, p, owner, 8<<20)()
	Await(t, k.broken, "the link's end")
	startWrite(t, p, owner, 8<<20)()
}

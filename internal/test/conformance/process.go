package conformance

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// These cases freeze and kill real processes.

const poolSize = 4 << 20

// helperPool starts a helper that shares Noise(1), and returns a pair with it as the owner.
func (p *Pair) helperPool(t *testing.T, initiator *ferry.Agent) (*Helper, *Pair, *ferry.Region) {
	helper := p.launcher.Start(t, p.launcher.Command(t), "")
	helper.Share("pool", 1, poolSize)
	q := Connect(t, initiator, helper.Ticket+"\n") // the line's end is left on, as a user would leave it
	q.harness = p.harness
	return helper, q, Must(q.Peer.Open(q.Ctx, "pool"))
}

func (p *Pair) agentWithTimeout(timeout time.Duration) *ferry.Agent {
	config := p.harness.Config()
	config.PeerTimeout = timeout
	return NewAgent(p.t, "agent", config)
}

// shortTimeout is for the cases that wait one out.
func (p *Pair) shortTimeout() time.Duration {
	if p.harness.Emulated {
		return 8 * time.Second
	}
	return 2 * time.Second
}

func anotherProcessIsServedWithoutCallingTheLibrary(t *testing.T, p *Pair) {
	helper, q, pool := p.helperPool(t, p.Initiator)
	mine := q.mine(make([]byte, poolSize))
	Check(t, q.Copy(mine.Blocks(4096), pool.All()))
	WantBytes(t, mine.content(), Noise(1, poolSize))
	mine.write(0, Noise(2, poolSize))
	Check(t, q.Copy(pool.All(), mine.All()))
	helper.WantNoise(2)
}

func aWriteToAFrozenPeerIsNotDone(t *testing.T, p *Pair) {
	helper, q, _ := p.helperPool(t, p.Initiator)
	helper.Share("small", 1, 1000)
	small := Must(q.Peer.Open(q.Ctx, "small"))
	Check(t, helper.Freeze())
	notification := ""
	if p.harness.OneSided { // the bytes arrive all the same, but only the owner can take a notification
		Check(t, q.Copy(small.All(), q.mine(Noise(3, 1000)).All()))
		notification = "written"
	}
	write := q.Start(small.All(), q.mine(Noise(2, 1000)).All(), notification)
	WantPending(t, write.Done(), "the write")
	if write.Stats().Bytes != 0 {
		t.Fatalf("%+v", write.Stats())
	}
	Check(t, errors.Join(helper.Thaw(), write.Wait()))
	helper.WantNoise(2)
}

// The peer never times out here, so a call that waited for it would never return.
func aFrozenPeerHoldsNoMemoryOfACancelledCopy(t *testing.T, p *Pair) {
	helper, q, pool := p.helperPool(t, p.agentWithTimeout(time.Hour))
	read, written := q.mine(make([]byte, poolSize)), q.mine(Noise(1, poolSize))
	freed, spared := q.freedOnClose(q.Initiator, poolSize), q.mine(make([]byte, 1000))
	ctx, cancel := context.WithCancel(q.Ctx)
	defer cancel()
	reading := Must(q.Initiator.Prepare(Endless(read.Region), Endless(pool)))
	Check(t, reading.Start(ctx, noOptions))
	writing, orphaned := q.Start(Endless(pool), Endless(written.Region), ""), q.Start(Endless(freed), Endless(pool), "")
	awaitProgress(t, reading)
	awaitProgress(t, writing)
	Check(t, helper.Freeze())
	other := q.Start(spared.All(), pool.Range(0, 1000), "")

	waiting := Begin(reading.Wait)
	WantPending(t, waiting, "the read")
	cancel()
	WantError(t, Await(t, waiting, "the cancelled read"), context.Canceled)
	Check(t, Await(t, Begin(writing.Close), "the write to close"))
	Check(t, Await(t, Begin(freed.Close), "the region to close"))
	wantIntact := read.poison(t)
	written.poison(t)

	Check(t, helper.Thaw())
	WantError(t, orphaned.Wait(), ferry.ErrClosed, "region")
	Check(t, other.Wait())
	WantBytes(t, spared.content(), Noise(1, 1000))
	Check(t, q.Copy(pool.Range(0, 1000), spared.All())) // follows every abandoned write
	Check(t, q.Copy(written.All(), pool.All()))
	WantBytes(t, written.content(), Noise(1, poolSize))
	wantIntact()
}

func aShareClosesUnderAFrozenPeer(t *testing.T, p *Pair) {
	p.Owner = p.agentWithTimeout(time.Hour)
	q := Connect(t, p.Initiator, p.Owner.Ticket())
	q.Owner = p.Owner
	for _, write := range []bool{true, false} {
		helper, theirs := p.launcher.Start(t, p.launcher.Command(t), ""), p.theirs(Noise(1, poolSize))
		blocks := theirs.All()
		if p.harness.Scattered {
			blocks = theirs.scatter(4096)
		}
		share := Must(p.Owner.Share(blocks, ferry.ShareOptions{Access: ferry.Read | ferry.Write, Mappable: p.harness.Mappable}))
		helper.startCopyLoop(p.Owner.Ticket(), share.Name(), write, 1)
		Check(t, helper.Freeze())

		spared := make([]byte, busySize)
		other := q.Start(q.Local(spared).All(), q.Remote(Noise(2, busySize)).All(), "")
		Check(t, Await(t, Begin(share.Close), "the share to close"))
		wantIntact := theirs.poison(t)
		Check(t, other.Wait())
		WantBytes(t, spared, Noise(2, busySize))

		Check(t, helper.Thaw())
		if outcome := helper.waitCopyLoop(); !strings.Contains(outcome, "revoked") {
			t.Fatalf("the peer's copies ended with %q", outcome)
		}
		wantIntact()
	}
}

func aFrozenPeerStallsNobodyElseAndIsLostUntilItWakes(t *testing.T, p *Pair) {
	agent := p.agentWithTimeout(p.shortTimeout())
	healthy := Connect(t, agent, p.Owner.Ticket())
	healthy.Owner = p.Owner
	helper, q, pool := p.helperPool(t, agent)
	helper.Share("small", 1, 1000)
	small, mine := Must(q.Peer.Open(q.Ctx, "small")), q.mine(Noise(1, 1000))
	late := q.Start(small.All(), mine.All(), "early")
	Check(t, late.Wait())
	helper.WantNotification("early")
	mine.write(0, Noise(2, 1000))
	Check(t, helper.Freeze())
	Check(t, late.Start(q.Ctx, ferry.CopyOptions{Notify: []byte("late")}))
	write := q.Start(Endless(pool), Endless(q.freedOnClose(agent, poolSize)), "")
	waits := []<-chan error{
		Begin(late.Wait),
		Begin(write.Wait),
		Begin(func() error { return q.Peer.Notify(q.Ctx, nil) }),
		Begin(func() error { return ErrOf(q.Peer.Open(q.Ctx, "pool")) }),
	}
	healthy.Drain()
	for _, wait := range waits {
		WantError(t, Await(t, wait, "the peer to be lost"), ferry.ErrPeerLost, `peer "helper"`, "silent for "+p.shortTimeout().String())
	}
	healthy.Drain()
	lost := q.Peer.Done()
	Await(t, lost, "the peer to be lost")
	WantError(t, q.Copy(mine.All(), small.All()), ferry.ErrPeerLost)

	// What was queued for it is not applied, though it has never given up on this agent itself.
	Check(t, helper.Thaw())
	Eventually(t, "the peer to come back", func() bool { return q.Peer.Err() == nil })
	if !p.harness.OneSided { // or else the bytes may have arrived while it was frozen
		helper.WantNoise(1)
	}
	Check(t, errors.Join(late.Start(q.Ctx, ferry.CopyOptions{Notify: []byte("again")}), late.Wait()))
	helper.WantNotification("again")
	helper.WantNoise(2)
	if again := Must(agent.Connect(q.Ctx, helper.Ticket)); again != q.Peer || again.Done() == lost {
		t.Fatal("it is not the same peer, with a new channel")
	}
}

func aKilledPeerIsLostWithoutWaitingForItsTimeout(t *testing.T, p *Pair) {
	helper, q, pool := p.helperPool(t, p.agentWithTimeout(time.Hour))
	request := awaitProgress(t, q.Start(Endless(q.freedOnClose(q.Initiator, poolSize)), Endless(pool), ""))
	Check(t, helper.Kill())
	WantError(t, request.Wait(), ferry.ErrPeerLost)
	Await(t, q.Peer.Done(), "the peer to be lost")
	WantError(t, request.Start(q.Ctx, noOptions), ferry.ErrPeerLost)
	WantError(t, q.Peer.Err(), ferry.ErrPeerLost, `peer "helper"`)
	if len(q.Initiator.Peers()) != 0 {
		t.Fatal("the peer is still listed")
	}
}

func aTargetLearnsThatItsWriterJoinedAndWasKilled(t *testing.T, p *Pair) {
	target := p.agentWithTimeout(p.shortTimeout()) // it gives a writer that dialed this long to dial again
	share := Must(target.Share(p.freedOnClose(target, busySize).All(), ferry.ShareOptions{Access: ferry.Write}))
	helper := p.launcher.Start(t, p.launcher.Command(t), "")
	helper.startCopyLoop(target.Ticket(), share.Name(), true, 1)
	joined := WantEvent(t, target, ferry.PeerJoined, "helper")
	Check(t, helper.Kill())
	left := WantEvent(t, target, ferry.PeerLeft, "helper")
	WantError(t, left.Err, ferry.ErrPeerLost, "connection broke")
	if left.Peer != joined.Peer {
		t.Fatal("the two events are of different peers")
	}
}

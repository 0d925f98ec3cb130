package engine

import (
	"context"
	"sync"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func (k *longLink) wantNotification(text string) {
	k.Helper()
	if n := Must(k.owner.NextNotification(Context(k), ApplicationChannel)); string(n.Data) != text {
		k.Fatalf("got the notification %q in place of %q", n.Data, text)
	}
}

func (k *longLink) wantNoNotification() {
	k.Helper()
	WantError(k, ErrOf(k.owner.NextNotification(Cancelled(), ApplicationChannel)), context.Canceled)
}

func TestACopyWithANotificationTakesOneRoundTrip(t *testing.T) {
	const size = 3 * wire.MaxBody
	k := newLongLink(t, DefaultLimits.Budget)
	local := k.initiator.listOf(make([]byte, size))
	memory, store := k.open(memoryList(k.owner, make([]byte, size))), k.open(storeList(k.owner, &sliceStore{content: make([]byte, size)}))
	for name, lists := range map[string][2]*list.List{"write": {memory, local}, "write to a store": {store, local}, "read": {local, memory}} {
		Eventually(t, "a "+name+" of one round trip", func() bool { // load can only add to the count
			Eventually(t, "an idle link", k.peer.holdsNothing)
			before := k.line.RoundTrips()
			Check(t, k.initiator.Copy(Context(t), lists[0], lists[1], []byte(name)))
			took := k.line.RoundTrips() - before
			k.wantNotification(name)
			return took <= 1
		})
	}
}

// startHeld returns a write whose notification the owner holds, until goOn lets its store work.
func (k *longLink) startHeld() (r *Request, store *sliceStore, goOn func()) {
	const size = 2 * wire.MaxBody
	store = &sliceStore{content: make([]byte, size)}
	r, goOn = Must(k.initiator.Prepare(k.open(storeList(k.owner, store)), k.initiator.listOf(Noise(1, size)))), sync.OnceFunc(store.Unlock)
	store.Lock()
	k.Cleanup(goOn)
	Check(k, r.Start(Context(k), []byte("early")))
	tally := &k.owner.Peers()[0].currentLink().tally
	Eventually(k, "the notification to be held", func() bool {
		tally.mu.Lock()
		defer tally.mu.Unlock()
		return tally.awaited.Size == size
	})
	k.wantNoNotification()
	return r, store, goOn
}

func TestAnEarlyNotificationWaitsForItsBytesAndLaterOnesForIt(t *testing.T) {
	k := newLongLink(t, DefaultLimits.Budget)
	r, store, goOn := k.startHeld()
	later := Must(k.peer.StartNotify(Context(t), ApplicationChannel, []byte("later")))
	WantPending(t, later.Done(), "a later notification")
	goOn()
	k.wantNotification("early")
	WantBytes(t, store.content, Noise(1, len(store.content)))
	k.wantNotification("later")
	Check(t, r.Wait())
}

func TestACancelledWriteWithdrawsItsEarlyNotification(t *testing.T) {
	k := newLongLink(t, DefaultLimits.Budget)
	r, _, goOn := k.startHeld()
	r.Close()
	Eventually(t, "the notification's slot to be free", func() bool { return k.inFlight() == 2 })
	goOn()
	Eventually(t, "the chunks to be answered", k.peer.holdsNothing)
	Check(t, k.peer.Notify(Context(t), ApplicationChannel, []byte("later")))
	k.wantNotification("later")
}

func TestAnEarlyNotificationThatIsHeldIsSentAgainAfterABreak(t *testing.T) {
	k := newLongLink(t, DefaultLimits.Budget)
	r, store, goOn := k.startHeld()
	owners := k.owner.Peers()[0].currentLink()
	owners.abort(errReplaced)
	Await(t, owners.ctx.Done(), "the link to stop")
	goOn()
	Check(t, r.Wait())
	k.wantNotification("early")
	WantBytes(t, store.content, Noise(1, len(store.content)))
	k.wantNoNotification()
}

func TestAnEarlyNotificationIsRefusedWithItsWrite(t *testing.T) {
	k := newLongLink(t, DefaultLimits.Budget)
	ended := list.Range(k.peer.regionOf(wire.Descriptor{ID: 1, Size: 8, Writable: true}), 0, 8)
	dst := list.Concat([]*list.List{k.open(memoryList(k.owner, make([]byte, 2*wire.MaxBody))), ended})
	WantError(t, k.initiator.Copy(Context(t), dst, k.initiator.listOf(make([]byte, dst.Size())), []byte("refused")), errs.ErrRevoked)
	Check(t, k.peer.Notify(Context(t), ApplicationChannel, []byte("later")))
	k.wantNotification("later")
}

func TestAFailedWriteToTheAgentItselfDoesNotHoldUpTheNotificationOfTheNext(t *testing.T) {
	const size = 2 * wire.MaxBody
	a := newAgent(t)
	k := &longLink{T: t, initiator: a, owner: a, peer: Must(a.Connect(Context(t), a.Ticket()))}
	// start returns a write of which all but the last chunk is in place.
	start := func(ctx context.Context, notification string) (r *Request, goOn func()) {
		store := &sliceStore{content: make([]byte, 8)}
		dst := list.Concat([]*list.List{k.open(memoryList(a, make([]byte, size))), k.open(storeList(a, store))})
		r, goOn = Must(a.Prepare(dst, a.listOf(make([]byte, dst.Size())))), sync.OnceFunc(store.Unlock)
		store.Lock()
		t.Cleanup(goOn)
		Check(t, r.Start(ctx, []byte(notification)))
		Eventually(t, "the chunks for memory", func() bool { return r.Stats().Bytes == size })
		return r, goOn
	}
	ctx, cancel := context.WithCancel(Context(t))
	failed, endFailed := start(ctx, "failed")
	cancel()
	_, _ = failed.Poll()
	next, endNext := start(Context(t), "next")
	endFailed()
	WantError(t, failed.Wait(), context.Canceled)
	endNext()
	Check(t, next.Wait())
	k.wantNotification("next")
}

// readThatLosesItsNotification ends a read whose notification the owner has not read, and then breaks the link.
func (k *longLink) readThatLosesItsNotification() {
	store := &sliceStore{content: make([]byte, 8)}
	r := Must(k.initiator.Prepare(storeList(k.initiator, store), k.open(memoryList(k.owner, make([]byte, 8)))))
	owners := k.owner.Peers()[0].currentLink()
	store.Lock()
	Check(k, r.Start(Context(k), []byte("read")))
	Eventually(k, "the bytes to be served", func() bool {
		served := uint64(0)
		for _, l := range owners.lanes() {
			served += l.responder.bytesRead.Load()
		}
		return served == 8
	})
	Eventually(k, "the owner's lane", owners.first.take)
	store.Unlock()
	Check(k, r.Wait())
	owners.abort(errReplaced)
	Eventually(k, "the lane to stop", func() bool { return owners.first.state.Load()&stopped != 0 })
	owners.first.drop()
}

func TestTheNotificationOfAReadThatHasEndedOutlivesItsLink(t *testing.T) {
	for name, then := range map[string]func(*longLink){
		"in order":     func(k *longLink) { Check(k, k.peer.Notify(Context(k), ApplicationChannel, []byte("later"))) },
		"peer closed":  func(k *longLink) { k.peer.Close() },
		"agent closed": func(k *longLink) { Check(k, k.initiator.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			k := newLongLink(t, DefaultLimits.Budget)
			k.readThatLosesItsNotification()
			then(k)
			if n, err := k.owner.NextNotification(Cancelled(), ApplicationChannel); err != nil || string(n.Data) != "read" {
				t.Fatalf("got %v and the error %v", n, err)
			}
			if name == "in order" {
				k.wantNotification("later")
			}
			k.wantNoNotification()
		})
	}
}

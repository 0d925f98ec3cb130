package conformance

import (
	"context"
	"fmt"
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func aNotificationFollowsItsData(t *testing.T, p *Pair) {
	for _, size := range []int{8, 100 << 10, 5 << 20} {
		theirs, remote := p.shared(make([]byte, size))
		mine, message := p.mine(Noise(1, size)), []byte("written")
		write := Must(p.Initiator.Prepare(remote.Blocks(4096), mine.All()))
		Check(t, write.Start(p.Ctx, ferry.CopyOptions{Notify: message}))
		clear(message)
		// Nobody waits for these transfers, and the agent finishes them by itself.
		p.WantNotification("written")
		WantBytes(t, theirs.read(size-8, 8), Noise(1, size)[size-8:]) // the last to arrive, looked at first
		WantBytes(t, theirs.content(), Noise(1, size))
		Check(t, write.Wait())

		mine.poison(t)
		read := p.Start(mine.All(), remote.All(), "read")
		p.WantNotification("read")
		theirs.poison(t)
		Check(t, read.Wait())
		WantBytes(t, mine.content(), Noise(1, size))
	}
}

func aFailedCopySendsNoNotification(t *testing.T, p *Pair) {
	share, revoked := p.Share(p.theirs(make([]byte, 8)).All())
	Check(t, share.Close())
	for _, size := range []int{8, busySize} {
		_, good := p.shared(make([]byte, size))
		remote, local := ferry.Concat(good.All(), revoked.All()), p.mine(make([]byte, size+8)).All()
		WantError(t, p.Start(remote, local, "no").Wait(), ferry.ErrRevoked)
		WantError(t, p.Start(local, remote, "no").Wait(), ferry.ErrRevoked)
	}
	Check(t, p.Peer.Notify(p.Ctx, []byte("first")))
	p.WantNotification("first")
}

func aReceiverMayCloseAsSoonAsItIsNotified(t *testing.T, p *Pair) {
	for range 8 {
		p := p.harness.NewPair(t)
		request := p.Start(p.Local(make([]byte, 600<<10)).All(), p.Remote(make([]byte, 600<<10)).All(), "done")
		p.WantNotification("done")
		Check(t, p.Owner.Close())
		Check(t, request.Wait())
	}
}

func notificationsArriveInTheOrderOfTheirCalls(t *testing.T, p *Pair) {
	remote, local := p.Remote(make([]byte, 3<<20)), p.Local(make([]byte, 3<<20))
	sizes := []int64{1 << 20, 8, 0, 200 << 10, 8, 8}
	var requests []*ferry.Request
	var off int64
	for i, size := range sizes {
		requests = append(requests, p.Start(remote.Range(off, size), local.Range(off, size), fmt.Sprint(i)))
		off += size
	}
	Check(t, p.Peer.Notify(p.Ctx, []byte("last")))
	for i, request := range requests {
		p.WantNotification(fmt.Sprint(i))
		Check(t, request.Wait())
	}
	p.WantNotification("last")
	p.WantNoNotification()
}

func messagesOfEverySize(t *testing.T, p *Pair) {
	remote, local := p.Remote(make([]byte, 8)), p.Local(make([]byte, 8))
	for _, size := range []int{0, 1, 1024, 1025, 512 << 10, 512<<10 + 1, 4 << 20, 4 << 20} {
		message := Noise(1, size)
		Check(t, p.Peer.Notify(p.Ctx, message))
		Check(t, p.Initiator.Copy(p.Ctx, remote.All(), local.All(), ferry.CopyOptions{Notify: message}))
		p.WantNotification(string(message))
		p.WantNotification(string(message))
	}
	WantError(t, p.Peer.Notify(p.Ctx, make([]byte, 4<<20+1)), ferry.ErrLimit, "4194305 bytes")
}

func theSenderOfANotificationIsUsable(t *testing.T, p *Pair) {
	share := Must(p.Initiator.Share(p.Local([]byte("prompt")).All(), ferry.ShareOptions{Access: ferry.Read}))
	Check(t, p.Peer.Notify(p.Ctx, []byte(share.Name())))
	notification := Must(p.Owner.NextNotification(p.Ctx))
	fetched := Must(p.Owner.Alloc(6))
	Check(t, p.Owner.Copy(p.Ctx, fetched.All(), Must(notification.From.Open(p.Ctx, string(notification.Data))).All(), noOptions))
	if notification.From.Name() != "initiator" || string(fetched.Bytes()) != "prompt" {
		t.Fatalf("read %q from %q", fetched.Bytes(), notification.From.Name())
	}
}

func queuedMessagesOutliveTheirSender(t *testing.T, p *Pair) {
	Check(t, p.Peer.Notify(p.Ctx, []byte("goodbye")))
	sender := p.Owner.Peers()[0]
	Check(t, p.Initiator.Close())
	Await(t, sender.Done(), "the sender to be lost")
	if notification := Must(p.Owner.NextNotification(Cancelled())); string(notification.Data) != "goodbye" || notification.From != sender {
		t.Fatalf("got %+v", notification)
	}
	WantError(t, ErrOf(p.Owner.NextNotification(Cancelled())), context.Canceled)
}

func aFullQueueHoldsUpOnlyThatSendersMessages(t *testing.T, p *Pair) {
	Check(t, p.Peer.Notify(p.Ctx, []byte("first")))
	p.WantNotification("first")
	// Eight of these fill the 8 MiB that a sender may have queued.
	message := string(Noise(1, 1<<20-256))
	for range 8 {
		Check(t, p.Peer.Notify(p.Ctx, []byte(message)))
	}
	ctx, cancel := context.WithTimeout(p.Ctx, Pause)
	defer cancel()
	WantError(t, p.Peer.Notify(ctx, Noise(2, 1000)), context.DeadlineExceeded, "waiting for room in the peer's queue")
	remote, local := p.Remote(make([]byte, 1<<20)), p.Local(make([]byte, 1<<20))
	blocked := p.Start(remote.Range(0, 0), local.Range(0, 0), string(Noise(3, 1000)))

	Check(t, p.Copy(remote.All(), local.All()))
	Check(t, Must(p.Owner.Connect(p.Ctx, p.Owner.Ticket())).Notify(p.Ctx, []byte("another sender")))
	if done, err := blocked.Poll(); done {
		t.Fatalf("a message got into a full queue, with error %v", err)
	}

	p.WantNotification(message)
	Check(t, blocked.Wait())
	for range 7 {
		p.WantNotification(message)
	}
	p.WantNotification("another sender")
	p.WantNotification(string(Noise(3, 1000)))
	p.WantNoNotification()
}

func aFullQueueThatHasNeverBeenReadIsAnError(t *testing.T, p *Pair) {
	message := Noise(1, 4<<20)
	for range 2 {
		Check(t, p.Peer.Notify(p.Ctx, message))
	}
	remote, local := p.Remote(make([]byte, 8)), p.Local(make([]byte, 8))
	WantError(t, p.Start(remote.All(), local.All(), "one too many").Wait(), ferry.ErrLimit, "never taken one")
	WantError(t, p.Peer.Notify(p.Ctx, nil), ferry.ErrLimit, "never taken one")
	Check(t, p.Copy(remote.All(), local.All()))

	// Once the receiver has taken one, a sender waits for room.
	p.WantNotification(string(message))
	Eventually(t, "room", func() bool { return p.Peer.Notify(p.Ctx, message) == nil })
	blocked := Begin(func() error { return p.Peer.Notify(p.Ctx, []byte("last")) })
	WantPending(t, blocked, "a message to a full queue")
	for _, want := range []string{string(message), string(message), "last"} {
		p.WantNotification(want)
	}
	Check(t, Await(t, blocked, "the last message"))
}

func creditThatIsHeldBackNeverBlocksASenderWithRoom(t *testing.T, p *Pair) {
	Check(t, p.Peer.Notify(p.Ctx, make([]byte, 900<<10))) // too little to be worth returning at once
	Must(p.Owner.NextNotification(p.Ctx))
	Check(t, p.Peer.Notify(p.Ctx, make([]byte, 4<<20)))
	Check(t, p.Peer.Notify(p.Ctx, make([]byte, 4<<20)))
}

package ferry_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/testkit"
)

func TestANotificationFollowsItsData(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		for _, size := range []int{8, 100 << 10, 9 << 20} {
			theirs, mine := make([]byte, size), Noise(1, size)
			remote, local := p.remote(theirs), p.local(mine)
			message := []byte("written")
			write := p.start(remote.Blocks(4096), local.All(), ferry.CopyOptions{Notify: message})
			clear(message)
			// Nobody waits for these runs, and the agent finishes them by itself.
			p.wantNotification("written")
			WantBytes(t, theirs, mine)
			Check(t, write.Wait())

			clear(mine)
			read := p.start(local.All(), remote.All(), ferry.CopyOptions{Notify: []byte("read")})
			p.wantNotification("read")
			clear(theirs)
			Check(t, read.Wait())
			WantBytes(t, mine, Noise(1, size))
		}
	})
}

func TestNotificationsArriveInTheOrderOfTheirCalls(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		remote, local := p.remote(make([]byte, 3<<20)), p.local(make([]byte, 3<<20))
		sizes := []int64{1 << 20, 8, 0, 200 << 10, 8, 8}
		var requests []*ferry.Request
		var off int64
		for i, size := range sizes {
			requests = append(requests, p.start(remote.Range(off, size), local.Range(off, size), ferry.CopyOptions{Notify: fmt.Append(nil, i)}))
			off += size
		}
		Check(t, p.peer.Notify(p.ctx, []byte("last")))
		for i, request := range requests {
			p.wantNotification(fmt.Sprint(i))
			Check(t, request.Wait())
		}
		p.wantNotification("last")
		p.wantNoNotification()
	})
}

func TestAFailedCopySendsNoNotification(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		share, revoked := p.lend(Must(p.owner.Alloc(8)).All())
		Check(t, share.Close())
		for _, size := range []int{8, 2 << 20} {
			remote, local := ferry.Concat(p.remote(make([]byte, size)).All(), revoked.All()), p.local(make([]byte, size+8)).All()
			WantError(t, p.initiator.Copy(p.ctx, remote, local, ferry.CopyOptions{Notify: []byte("no")}), ferry.ErrRevoked)
			WantError(t, p.initiator.Copy(p.ctx, local, remote, ferry.CopyOptions{Notify: []byte("no")}), ferry.ErrRevoked)
		}
		Check(t, p.peer.Notify(p.ctx, []byte("first")))
		p.wantNotification("first")
	})
}

func TestMessagesOfEverySize(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		remote, local := p.remote(make([]byte, 8)), p.local(make([]byte, 8))
		for _, size := range []int{0, 1, 1024, 1025, 512 << 10, 512<<10 + 1, 4 << 20, 4 << 20, 4 << 20} {
			message := Noise(1, size)
			Check(t, p.peer.Notify(p.ctx, message))
			Check(t, p.initiator.Copy(p.ctx, remote.All(), local.All(), ferry.CopyOptions{Notify: message}))
			p.wantNotification(string(message))
			p.wantNotification(string(message))
		}
		WantError(t, p.peer.Notify(p.ctx, make([]byte, 4<<20+1)), ferry.ErrLimit, "4194305 bytes")
	})
}

func TestTheSenderOfANotificationIsUsable(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, p *pair) {
		share := Must(p.initiator.Share(p.local([]byte("prompt")).All(), ferry.ShareOptions{Access: ferry.Read}))
		Check(t, p.peer.Notify(p.ctx, []byte(share.Name())))
		note := Must(p.owner.NextNotification(p.ctx))
		pulled := Must(p.owner.Alloc(6))
		Check(t, p.owner.Copy(p.ctx, pulled.All(), Must(note.From.Open(p.ctx, string(note.Data))).All(), noOptions))
		if note.From.Name() != "initiator" || string(pulled.Bytes()) != "prompt" {
			t.Fatalf("pulled %q from %q", pulled.Bytes(), note.From.Name())
		}
	})
}

func TestQueuedMessagesOutliveTheirSender(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, p *pair) {
		Check(t, p.peer.Notify(p.ctx, []byte("goodbye")))
		sender := p.owner.Peers()[0]
		Check(t, p.initiator.Close())
		Await(t, sender.Done(), "the sender to be lost")
		if note := Must(p.owner.NextNotification(Cancelled())); string(note.Data) != "goodbye" || note.From != sender {
			t.Fatalf("got %+v", note)
		}
		WantError(t, ErrOf(p.owner.NextNotification(Cancelled())), context.Canceled)
	})
}

func TestAReceiverMayCloseAsSoonAsItIsNotified(t *testing.T) {
	for range 10 {
		onEveryTransport(t, func(t *testing.T, p *pair) {
			request := p.start(p.local(make([]byte, 1<<20)).All(), p.remote(make([]byte, 1<<20)).All(), ferry.CopyOptions{Notify: []byte("done")})
			p.wantNotification("done")
			Check(t, p.owner.Close())
			Check(t, request.Wait())
		})
	}
}

func TestAFullQueueHoldsUpOnlyThatSendersMessages(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, p *pair) {
		// Eight of these fill the 8 MiB that a sender may have queued.
		message := string(Noise(1, 1<<20-256))
		for range 8 {
			Check(t, p.peer.Notify(p.ctx, []byte(message)))
		}
		ctx, cancel := context.WithTimeout(p.ctx, Pause)
		defer cancel()
		WantError(t, p.peer.Notify(ctx, Noise(2, 1000)), context.DeadlineExceeded)
		remote, local := p.remote(make([]byte, 1<<20)), p.local(make([]byte, 1<<20))
		blocked := p.start(remote.Range(0, 0), local.Range(0, 0), ferry.CopyOptions{Notify: Noise(3, 1000)})

		Check(t, p.copy(remote.All(), local.All()))
		Check(t, Must(p.owner.Connect(p.ctx, p.owner.Ticket())).Notify(p.ctx, []byte("another sender")))
		if done, err := blocked.Poll(); done {
			t.Fatalf("a message got into a full queue, with error %v", err)
		}

		p.wantNotification(message)
		Check(t, blocked.Wait())
		for range 7 {
			p.wantNotification(message)
		}
		p.wantNotification("another sender")
		p.wantNotification(string(Noise(3, 1000)))
		p.wantNoNotification()
	})
}

func TestCreditThatIsHeldBackNeverBlocksASenderWithRoom(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		Check(t, p.peer.Notify(p.ctx, make([]byte, 900<<10))) // too little to be worth granting back at once
		Must(p.owner.NextNotification(p.ctx))
		Check(t, p.peer.Notify(p.ctx, make([]byte, 4<<20)))
		Check(t, p.peer.Notify(p.ctx, make([]byte, 4<<20)))
	})
}

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestRenewOutlastsTheFirstDeadline(t *testing.T) {
	agent := newAgent(t, "owner", ferry.Config{})
	pool := Must(agent.Register(make([]byte, 8)))
	for _, ttl := range []time.Duration{time.Hour, 0} {
		var share *ferry.Share
		Eventually(t, "a renewal in time", func() bool {
			share = Must(agent.Share(pool.All(), ferry.ShareOptions{Access: ferry.Read, TTL: Pause}))
			return share.Renew(ttl) == nil
		})
		select {
		case <-share.Done():
			t.Fatalf("renewed for %v, it expired at its first deadline", ttl)
		case <-time.After(2 * Pause):
		}
	}
}

func TestBadSharesAreNamed(t *testing.T) {
	p := newPair(t, tcpOnly())
	local, readable := p.Local(make([]byte, 8)), ferry.ShareOptions{Access: ferry.Read}
	WantError(t, ErrOf(p.Initiator.Share(local.Range(4, 5), readable)), ferry.ErrRange, "5 bytes at offset 4")
	WantError(t, ErrOf(p.Initiator.Share(p.Remote(nil).All(), readable)), ferry.ErrRange, "only its owner")
	WantError(t, ErrOf(p.Initiator.Share(local.All(), ferry.ShareOptions{})), ferry.ErrDenied, "Access is 0")
	WantError(t, ErrOf(p.Initiator.Share(local.All(), ferry.ShareOptions{Access: ferry.Read, TTL: -1})), ferry.ErrRange, "TTL")
	long := strings.Repeat("n", 1025)
	WantError(t, ErrOf(p.Initiator.Share(local.All(), ferry.ShareOptions{Access: ferry.Read, Name: long})), ferry.ErrLimit)
	WantError(t, ErrOf(p.Peer.Open(p.Ctx, long)), ferry.ErrLimit)
	WantError(t, ErrOf(p.Initiator.Alloc(-1)), ferry.ErrRange, "negative")
	WantError(t, ErrOf(p.Initiator.Alloc(1<<60)), nil, "cannot allocate memory")
}

func TestAClosedAgentRefusesEverything(t *testing.T) {
	p := newPair(t, tcpOnly())
	agent, local := p.Initiator, p.Local(make([]byte, 8))
	share := Must(agent.Share(ferry.List{}, ferry.ShareOptions{Access: ferry.Read}))
	waiting := make(chan error)
	go func() { waiting <- ErrOf(agent.NextNotification(p.Ctx)) }()
	Check(t, agent.Close())

	Await(t, share.Done(), "Done")
	for _, err := range []error{
		<-waiting, p.Peer.Err(), p.Copy(local.All(), local.All()), p.Copy(ferry.List{}, ferry.List{}),
		ErrOf(agent.Alloc(8)), ErrOf(agent.Register(nil)), ErrOf(agent.Connect(p.Ctx, p.Owner.Ticket())),
		ErrOf(agent.Share(ferry.List{}, ferry.ShareOptions{Access: ferry.Read})),
	} {
		WantError(t, err, ferry.ErrClosed)
	}
}

func TestWithBytesKeepsItsRegionOpen(t *testing.T) {
	agent := Closing(t, Must(ferry.NewAgent("agent", ferry.Config{})))
	region := Must(agent.Alloc(4096))
	var closed <-chan error
	Check(t, region.WithBytes(func(bytes []byte) {
		closed = Begin(region.Close)
		WantPending(t, closed, "Close")
		WantBytes(t, bytes, make([]byte, 4096))
	}))
	Check(t, Await(t, closed, "Close"))
	unused := func([]byte) { t.Error("it was called") }
	WantError(t, region.WithBytes(unused), ferry.ErrClosed)

	name := Must(agent.Share(Must(agent.Alloc(1)).All(), ferry.ShareOptions{Access: ferry.Read})).Name()
	WantError(t, Must(Must(agent.Connect(Context(t), agent.Ticket())).Open(Context(t), name)).WithBytes(unused), ferry.ErrRange)
}

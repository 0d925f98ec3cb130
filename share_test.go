package ferry_test

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/testkit"
)

func TestAShareNameBelongsToOneShareAtATime(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		pool, local := Must(p.owner.Register(Filled(1, 8))), p.local(make([]byte, 8))
		options := ferry.ShareOptions{Name: "kv \"cache\"\n\xff", Access: ferry.Read}
		WantError(t, ErrOf(p.peer.Open(p.ctx, options.Name)), ferry.ErrNotFound, `"kv \"cache\"\n\xff"`)
		share := Must(p.owner.Share(pool.All(), options))
		WantError(t, ErrOf(p.owner.Share(pool.All(), options)), ferry.ErrExists)
		early := Must(p.peer.Open(p.ctx, share.Name()))
		Check(t, p.copy(local.All(), early.All()))

		Check(t, errors.Join(share.Close(), share.Close()))
		Await(t, share.Done(), "Done")
		WantError(t, share.Renew(time.Hour), ferry.ErrClosed)
		WantError(t, ErrOf(p.peer.Open(p.ctx, options.Name)), ferry.ErrNotFound)
		Must(p.owner.Share(pool.All(), options))
		WantError(t, p.copy(local.All(), early.All()), ferry.ErrRevoked)
		Check(t, p.copy(local.All(), Must(p.peer.Open(p.ctx, options.Name)).All()))
	})
}

func TestAShareExpiresUnlessItIsRenewed(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		pool, local := Must(p.owner.Register(make([]byte, 8))), p.local(make([]byte, 8))
		share := Must(p.owner.Share(pool.All(), ferry.ShareOptions{Access: ferry.Read, TTL: math.MaxInt64}))
		remote := Must(p.peer.Open(p.ctx, share.Name()))
		Check(t, p.copy(local.All(), remote.All()))

		Check(t, share.Renew(time.Millisecond))
		Await(t, share.Done(), "expiry")
		WantError(t, p.copy(local.All(), remote.All()), ferry.ErrRevoked, "expired")
		WantError(t, ErrOf(p.peer.Open(p.ctx, share.Name())), ferry.ErrNotFound)
		WantError(t, share.Renew(time.Hour), ferry.ErrRevoked, "expired")
	})
}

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

func TestClosingARegionClosesTheSharesThatTouchIt(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		a, b, local := Must(p.owner.Alloc(16)), Must(p.owner.Alloc(16)), p.local(make([]byte, 16))
		blocks := ferry.Concat(a.Blocks(8), b.Blocks(8))
		touching, revoked := p.lend(blocks.Pick([]int{3, 0}))
		_, untouched := p.lend(blocks.Pick([]int{3, 2}))

		Check(t, errors.Join(a.Close(), a.Close()))
		Await(t, touching.Done(), "Done")
		WantError(t, p.copy(revoked.All(), local.All()), ferry.ErrRevoked)
		Check(t, p.copy(untouched.All(), local.All()))
		if a.Bytes() != nil || untouched.Bytes() != nil || a.Size() != 16 {
			t.Error("only open host memory has Bytes, and every region keeps its Size")
		}
		WantError(t, ErrOf(p.owner.Share(blocks, ferry.ShareOptions{Access: ferry.Read})), ferry.ErrClosed)
	})
}

// Alloc memory is unmapped by Close, so a late touch here is a crash.
func TestEverythingCanBeClosedInAnyOrderUnderLoad(t *testing.T) {
	const size = 3 << 20
	for first := range 7 {
		onEveryPath(t, func(t *testing.T, p *pair) {
			theirs, mine := Must(p.owner.Alloc(size)), Must(p.initiator.Alloc(size))
			share, remote := p.lend(theirs.All())
			read, write := Must(p.initiator.Prepare(mine.Range(0, size/2), remote.Range(0, size/2))),
				Must(p.initiator.Prepare(remote.Range(size/2, size/2), mine.Range(size/2, size/2)))
			ran, failures := make(chan struct{}, 2), make(chan error, 2)
			for _, request := range []*ferry.Request{read, write} {
				go func() {
					err := errors.Join(request.Start(p.ctx, noOptions), request.Wait())
					for ran <- struct{}{}; err == nil; {
						err = errors.Join(request.Start(p.ctx, noOptions), request.Wait())
					}
					failures <- err
				}()
			}
			<-ran
			<-ran
			closers := []func() error{theirs.Close, mine.Close, share.Close, write.Close, p.peer.Close, p.owner.Close, p.initiator.Close}
			for i := range closers {
				Check(t, closers[(first+3*i)%len(closers)]())
			}
			for range 2 {
				if err := <-failures; !errors.Is(err, ferry.ErrClosed) && !errors.Is(err, ferry.ErrRevoked) && !errors.Is(err, ferry.ErrPeerLost) {
					t.Errorf("a run ended with %v", err)
				}
			}
		})
	}
}

func TestBadSharesAreNamed(t *testing.T) {
	p := newPair(t, "tcp", tcpOnly())
	local, readable := p.local(make([]byte, 8)), ferry.ShareOptions{Access: ferry.Read}
	WantError(t, ErrOf(p.initiator.Share(local.Range(4, 5), readable)), ferry.ErrRange, "5 bytes at offset 4")
	WantError(t, ErrOf(p.initiator.Share(p.remote(nil).All(), readable)), ferry.ErrRange, "only its owner")
	WantError(t, ErrOf(p.initiator.Share(local.All(), ferry.ShareOptions{})), ferry.ErrDenied, "Access is 0")
	WantError(t, ErrOf(p.initiator.Share(local.All(), ferry.ShareOptions{Access: ferry.Read, TTL: -1})), ferry.ErrRange, "TTL")
	long := strings.Repeat("n", 1025)
	WantError(t, ErrOf(p.initiator.Share(local.All(), ferry.ShareOptions{Access: ferry.Read, Name: long})), ferry.ErrLimit)
	WantError(t, ErrOf(p.peer.Open(p.ctx, long)), ferry.ErrLimit)
	WantError(t, ErrOf(p.initiator.Alloc(-1)), ferry.ErrRange, "negative")
	WantError(t, ErrOf(p.initiator.Alloc(1<<60)), nil, "cannot allocate memory")
}

func TestAClosedAgentRefusesEverything(t *testing.T) {
	p := newPair(t, "tcp", tcpOnly())
	agent, local := p.initiator, p.local(make([]byte, 8))
	share := Must(agent.Share(ferry.List{}, ferry.ShareOptions{Access: ferry.Read}))
	waiting := make(chan error)
	go func() { waiting <- ErrOf(agent.NextNotification(p.ctx)) }()
	Check(t, agent.Close())

	Await(t, share.Done(), "Done")
	for _, err := range []error{
		<-waiting, p.peer.Err(), p.copy(local.All(), local.All()), p.copy(ferry.List{}, ferry.List{}),
		ErrOf(agent.Alloc(8)), ErrOf(agent.Register(nil)), ErrOf(agent.Connect(p.ctx, p.owner.Ticket())),
		ErrOf(agent.Share(ferry.List{}, ferry.ShareOptions{Access: ferry.Read})),
	} {
		WantError(t, err, ferry.ErrClosed)
	}
}

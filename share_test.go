package ferry_test

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
)

func TestAShareNameBelongsToOneShareAtATime(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		pool, local := must(p.owner.Register(filled(1, 8))), p.local(make([]byte, 8))
		options := ferry.ShareOptions{Name: "kv \"cache\"\n\xff", Access: ferry.Read}
		wantError(t, errOf(p.peer.Open(p.ctx, options.Name)), ferry.ErrNotFound, `"kv \"cache\"\n\xff"`)
		share := must(p.owner.Share(pool.All(), options))
		wantError(t, errOf(p.owner.Share(pool.All(), options)), ferry.ErrExists)
		early := must(p.peer.Open(p.ctx, share.Name()))
		check(t, p.copy(local.All(), early.All()))

		check(t, errors.Join(share.Close(), share.Close()))
		await(t, share.Done(), "Done")
		wantError(t, share.Renew(time.Hour), ferry.ErrClosed)
		wantError(t, errOf(p.peer.Open(p.ctx, options.Name)), ferry.ErrNotFound)
		must(p.owner.Share(pool.All(), options))
		wantError(t, p.copy(local.All(), early.All()), ferry.ErrRevoked)
		check(t, p.copy(local.All(), must(p.peer.Open(p.ctx, options.Name)).All()))
	})
}

func TestAShareExpiresUnlessItIsRenewed(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		pool, local := must(p.owner.Register(make([]byte, 8))), p.local(make([]byte, 8))
		share := must(p.owner.Share(pool.All(), ferry.ShareOptions{Access: ferry.Read, TTL: math.MaxInt64}))
		remote := must(p.peer.Open(p.ctx, share.Name()))
		check(t, p.copy(local.All(), remote.All()))

		check(t, share.Renew(time.Millisecond))
		await(t, share.Done(), "expiry")
		wantError(t, p.copy(local.All(), remote.All()), ferry.ErrRevoked, "expired")
		wantError(t, errOf(p.peer.Open(p.ctx, share.Name())), ferry.ErrNotFound)
		wantError(t, share.Renew(time.Hour), ferry.ErrRevoked, "expired")
	})
}

func TestRenewOutlastsTheFirstDeadline(t *testing.T) {
	agent := newAgent(t, "owner", ferry.Config{})
	pool := must(agent.Register(make([]byte, 8)))
	for _, ttl := range []time.Duration{time.Hour, 0} {
		var share *ferry.Share
		eventually(t, "a renewal in time", func() bool {
			share = must(agent.Share(pool.All(), ferry.ShareOptions{Access: ferry.Read, TTL: pause}))
			return share.Renew(ttl) == nil
		})
		select {
		case <-share.Done():
			t.Fatalf("renewed for %v, it expired at its first deadline", ttl)
		case <-time.After(2 * pause):
		}
	}
}

func TestClosingARegionClosesTheSharesThatTouchIt(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		a, b, local := must(p.owner.Alloc(16)), must(p.owner.Alloc(16)), p.local(make([]byte, 16))
		blocks := ferry.Concat(a.Blocks(8), b.Blocks(8))
		touching, revoked := p.lend(blocks.Pick([]int{3, 0}))
		_, untouched := p.lend(blocks.Pick([]int{3, 2}))

		check(t, errors.Join(a.Close(), a.Close()))
		await(t, touching.Done(), "Done")
		wantError(t, p.copy(revoked.All(), local.All()), ferry.ErrRevoked)
		check(t, p.copy(untouched.All(), local.All()))
		if a.Bytes() != nil || untouched.Bytes() != nil || a.Size() != 16 {
			t.Error("only open host memory has Bytes, and every region keeps its Size")
		}
		wantError(t, errOf(p.owner.Share(blocks, ferry.ShareOptions{Access: ferry.Read})), ferry.ErrClosed)
	})
}

// Alloc memory is unmapped by Close, so a late touch here is a crash.
func TestEverythingCanBeClosedInAnyOrderUnderLoad(t *testing.T) {
	const size = 3 << 20
	for first := range 7 {
		onEveryPath(t, func(t *testing.T, p *pair) {
			theirs, mine := must(p.owner.Alloc(size)), must(p.initiator.Alloc(size))
			share, remote := p.lend(theirs.All())
			read, write := must(p.initiator.Prepare(mine.Range(0, size/2), remote.Range(0, size/2))),
				must(p.initiator.Prepare(remote.Range(size/2, size/2), mine.Range(size/2, size/2)))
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
				check(t, closers[(first+3*i)%len(closers)]())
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
	wantError(t, errOf(p.initiator.Share(local.Range(4, 5), readable)), ferry.ErrRange, "5 bytes at offset 4")
	wantError(t, errOf(p.initiator.Share(p.remote(nil).All(), readable)), ferry.ErrRange, "only its owner")
	wantError(t, errOf(p.initiator.Share(local.All(), ferry.ShareOptions{})), ferry.ErrDenied, "Access is 0")
	wantError(t, errOf(p.initiator.Share(local.All(), ferry.ShareOptions{Access: ferry.Read, TTL: -1})), ferry.ErrRange, "TTL")
	long := strings.Repeat("n", 1025)
	wantError(t, errOf(p.initiator.Share(local.All(), ferry.ShareOptions{Access: ferry.Read, Name: long})), ferry.ErrLimit)
	wantError(t, errOf(p.peer.Open(p.ctx, long)), ferry.ErrLimit)
	wantError(t, errOf(p.initiator.Alloc(-1)), ferry.ErrRange, "negative")
	wantError(t, errOf(p.initiator.Alloc(1<<60)), nil, "cannot allocate memory")
}

func TestAClosedAgentRefusesEverything(t *testing.T) {
	p := newPair(t, "tcp", tcpOnly())
	agent, local := p.initiator, p.local(make([]byte, 8))
	share := must(agent.Share(ferry.List{}, ferry.ShareOptions{Access: ferry.Read}))
	waiting := make(chan error)
	go func() { waiting <- errOf(agent.NextNotification(p.ctx)) }()
	check(t, agent.Close())

	await(t, share.Done(), "Done")
	for _, err := range []error{
		<-waiting, p.peer.Err(), p.copy(local.All(), local.All()), p.copy(ferry.List{}, ferry.List{}),
		errOf(agent.Alloc(8)), errOf(agent.Register(nil)), errOf(agent.Connect(p.ctx, p.owner.Ticket())),
		errOf(agent.Share(ferry.List{}, ferry.ShareOptions{Access: ferry.Read})),
	} {
		wantError(t, err, ferry.ErrClosed)
	}
}

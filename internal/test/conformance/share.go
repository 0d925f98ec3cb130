package conformance

import (
	"errors"
	"io"
	"math"
	"slices"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// An ending is one of the ways in which an owner ends access. It returns the error that peers then get.
type ending func(p *Pair, region *ferry.Region, share *ferry.Share) error

func byEveryEnding(t *testing.T, p *Pair, test func(*testing.T, *Pair, ending)) {
	for name, end := range map[string]ending{
		"share": func(p *Pair, _ *ferry.Region, share *ferry.Share) error {
			Check(p.t, share.Close())
			return ferry.ErrRevoked
		},
		"expiry": func(p *Pair, _ *ferry.Region, share *ferry.Share) error {
			Check(p.t, share.Renew(time.Nanosecond))
			Await(p.t, share.Done(), "expiry")
			return ferry.ErrRevoked
		},
		"region": func(p *Pair, region *ferry.Region, _ *ferry.Share) error {
			Check(p.t, region.Close())
			return ferry.ErrRevoked
		},
		"agent": func(p *Pair, _ *ferry.Region, _ *ferry.Share) error {
			Check(p.t, p.Owner.Close())
			if p.harness.Self {
				return ferry.ErrClosed
			}
			return ferry.ErrPeerLost
		},
	} {
		t.Run(name, func(t *testing.T) { test(t, p.harness.NewPair(t), end) })
	}
}

// wantEnded allows for a chunk that a closing agent has refused before it said goodbye.
func wantEnded(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, ferry.ErrRevoked) {
		WantError(t, err, want)
	}
}

func noWriteArrivesOnceAccessHasEnded(t *testing.T, p *Pair) {
	byEveryEnding(t, p, func(t *testing.T, p *Pair, end ending) {
		theirs := p.theirs(make([]byte, busySize))
		share, remote := p.Share(theirs.All())
		write := awaitProgress(t, p.Start(Endless(remote), Endless(p.mine(Filled(1, busySize)).Region), "no"))
		want := end(p, theirs.Region, share)
		wantIntact := theirs.poison(t)
		wantEnded(t, write.Wait(), want)
		if errors.Is(want, ferry.ErrRevoked) {
			WantError(t, p.Copy(remote.Range(0, 8), p.mine(make([]byte, 8)).All()), ferry.ErrRevoked)
			p.Drain()
			p.WantNoNotification()
		}
		wantIntact()
	})
}

func noReadSucceedsWithLaterBytes(t *testing.T, p *Pair) {
	byEveryEnding(t, p, func(t *testing.T, p *Pair, end ending) {
		const size, readers = 600 << 10, 6
		theirs := p.theirs(Noise(1, size))
		share, remote := p.Share(theirs.All())
		var mine []buffer
		var reads []*ferry.Request
		for range readers {
			mine = append(mine, p.mine(make([]byte, size)))
		}
		for _, b := range mine {
			reads = append(reads, p.Start(b.All(), remote.All(), ""))
		}
		awaitProgress(t, reads[0])
		want := end(p, theirs.Region, share)
		theirs.poison(t)
		for i, read := range reads {
			if err := read.Wait(); err == nil {
				WantBytes(t, mine[i].content(), Noise(1, size))
			} else {
				wantEnded(t, err, want)
			}
		}
		wantEnded(t, p.Copy(mine[0].All(), remote.All()), want)
	})
}

func aShareGivesOnlyItsOwnAccess(t *testing.T, p *Pair) {
	theirs, mine := p.theirs(Noise(1, 24)), p.mine(Filled(2, 8))
	open := func(access ferry.Access) *ferry.Region {
		return Must(p.Peer.Open(p.Ctx, Must(p.Owner.Share(theirs.Range(8, 8), ferry.ShareOptions{Access: access})).Name()))
	}
	WantError(t, p.Copy(open(ferry.Read).All(), mine.All()), ferry.ErrDenied)
	WantError(t, p.Copy(mine.All(), open(ferry.Write).All()), ferry.ErrDenied)
	WantError(t, p.Copy(open(ferry.Write).Range(1, 8), mine.All()), ferry.ErrRange)
	WantError(t, ErrOf(p.Peer.Open(p.Ctx, "")), ferry.ErrNotFound)
	WantBytes(t, theirs.content(), Noise(1, 24))

	Check(t, p.Copy(open(ferry.Write).All(), mine.All()))
	WantBytes(t, theirs.content(), slices.Replace(Noise(1, 24), 8, 16, Filled(2, 8)...))
}

// A cache of registrations that goes by address would serve the old pages here.
func theSameAddressCanBeRegisteredAgain(t *testing.T, p *Pair) {
	const size = 64 << 10
	pages, mine := Must(hostmem.Alloc(size)), make([]byte, size)
	defer func() { Check(t, hostmem.Free(pages)) }()
	var earlier []*ferry.Region
	for round, length := range []int{size, size / 2, size} {
		Must(unix.MmapPtr(-1, 0, unsafe.Pointer(&pages[0]), size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_FIXED))
		copy(pages, Noise(byte(round), size))
		region := Must(p.Owner.Register(pages[:length]))
		Must(p.Owner.Share(region.All(), ferry.ShareOptions{Name: "pool", Access: ferry.Read}))
		remote := Must(p.Peer.Open(p.Ctx, "pool"))
		Check(t, p.Copy(p.Local(mine[:length]).All(), remote.All()))
		WantBytes(t, mine[:length], Noise(byte(round), length))
		for _, stale := range earlier {
			WantError(t, p.Copy(p.Local(mine).Range(0, 8), stale.Range(0, 8)), ferry.ErrRevoked)
		}
		earlier = append(earlier, remote)
		Check(t, region.Close())
	}
}

// The initiator closes its request, region, peer and agent in each of the 24 orders, while the owner does
// the same with its share, region, peer and agent in another.
func everyOrderOfClosingIsSafeUnderLoad(t *testing.T, p *Pair) {
	const size, calls = 600 << 10, 24
	closeInOrder := func(order int, closers ...io.Closer) (err error) {
		for n := len(closers); n > 0; n, order = n-1, order/n {
			err = errors.Join(err, closers[order%n].Close())
			closers = slices.Delete(closers, order%n, order%n+1)
		}
		return err
	}
	for order := range calls {
		p := p.harness.NewPair(t)
		theirs, mine, back := p.freedOnClose(p.Owner, size), p.freedOnClose(p.Initiator, size), p.Reversed().Peer
		share, remote := p.Share(theirs.All())
		read, write := p.Start(Endless(mine), Endless(remote), ""), p.Start(Endless(remote), Endless(mine), "")
		request := []*ferry.Request{read, write}[order%2]
		awaitProgress(t, request)
		owner := Begin(func() error { return closeInOrder(order*7%calls, share, theirs, back, p.Owner) })
		Check(t, errors.Join(closeInOrder(order, request, mine, p.Peer, p.Initiator), <-owner))
		for _, err := range []error{read.Wait(), write.Wait()} {
			if !errors.Is(err, ferry.ErrClosed) && !errors.Is(err, ferry.ErrRevoked) && !errors.Is(err, ferry.ErrPeerLost) {
				t.Errorf("in order %d, a transfer ended with %v", order, err)
			}
		}
	}
}

func aShareNameBelongsToOneShareAtATime(t *testing.T, p *Pair) {
	pool, local := Must(p.Owner.Register(Filled(1, 8))), p.Local(make([]byte, 8))
	options := ferry.ShareOptions{Name: "kv \"cache\"\n\xff", Access: ferry.Read}
	WantError(t, ErrOf(p.Peer.Open(p.Ctx, options.Name)), ferry.ErrNotFound, `"kv \"cache\"\n\xff"`)
	share := Must(p.Owner.Share(pool.All(), options))
	WantError(t, ErrOf(p.Owner.Share(pool.All(), options)), ferry.ErrExists)
	early := Must(p.Peer.Open(p.Ctx, share.Name()))
	Check(t, p.Copy(local.All(), early.All()))

	Check(t, errors.Join(share.Close(), share.Close()))
	Await(t, share.Done(), "Done")
	WantError(t, share.Renew(time.Hour), ferry.ErrClosed)
	WantError(t, ErrOf(p.Peer.Open(p.Ctx, options.Name)), ferry.ErrNotFound)
	Must(p.Owner.Share(pool.All(), options))
	WantError(t, p.Copy(local.All(), early.All()), ferry.ErrRevoked)
	Check(t, p.Copy(local.All(), Must(p.Peer.Open(p.Ctx, options.Name)).All()))
}

func aShareExpiresUnlessItIsRenewed(t *testing.T, p *Pair) {
	pool, local := p.theirs(make([]byte, 8)), p.mine(make([]byte, 8))
	share := Must(p.Owner.Share(pool.All(), ferry.ShareOptions{Access: ferry.Read, TTL: math.MaxInt64}))
	remote := Must(p.Peer.Open(p.Ctx, share.Name()))
	Check(t, p.Copy(local.All(), remote.All()))

	Check(t, share.Renew(time.Millisecond))
	Await(t, share.Done(), "expiry")
	WantError(t, p.Copy(local.All(), remote.All()), ferry.ErrRevoked, "expired")
	WantError(t, ErrOf(p.Peer.Open(p.Ctx, share.Name())), ferry.ErrNotFound)
	WantError(t, share.Renew(time.Hour), ferry.ErrRevoked, "expired")
}

func closingARegionClosesTheSharesThatTouchIt(t *testing.T, p *Pair) {
	a, b, local := p.freedOnClose(p.Owner, 16), p.freedOnClose(p.Owner, 16), p.Local(make([]byte, 16))
	blocks := ferry.Concat(a.Blocks(8), b.Blocks(8))
	touching, revoked := p.Share(blocks.Pick([]int{3, 0}))
	_, untouched := p.Share(blocks.Pick([]int{3, 2}))

	Check(t, errors.Join(a.Close(), a.Close()))
	Await(t, touching.Done(), "Done")
	WantError(t, p.Copy(revoked.All(), local.All()), ferry.ErrRevoked)
	Check(t, p.Copy(untouched.All(), local.All()))
	if a.Bytes() != nil || untouched.Bytes() != nil || a.Size() != 16 {
		t.Error("only open host memory has Bytes, and every region keeps its Size")
	}
	WantError(t, ErrOf(p.Owner.Share(blocks, ferry.ShareOptions{Access: ferry.Read})), ferry.ErrClosed)
}

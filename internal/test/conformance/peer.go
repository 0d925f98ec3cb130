package conformance

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func aTargetLearnsThatAWriteFailed(t *testing.T, p *Pair) {
	writer := p.Initiator.Name()
	WantEvent(t, p.Owner, ferry.PeerJoined, writer)
	share, remote := p.Share(p.theirs(make([]byte, busySize)).All())
	mine := p.mine(Noise(1, busySize))
	wantFailure := func(share, notification, cause string) {
		t.Helper()
		event := WantEvent(t, p.Owner, ferry.CopyFailed, writer)
		WantError(t, event.Err, nil, cause)
		if event.Share != share || string(event.Notify) != notification {
			t.Fatalf("got %+v", event)
		}
	}

	// Nobody waits for a read that has no notification, so the first of these is not reported.
	Check(t, p.Start(Endless(mine.Region), Endless(remote), "").Close())
	Check(t, p.Start(Endless(mine.Region), Endless(remote), "fetched").Close())
	wantFailure(share.Name(), "fetched", "the request has been closed")
	Check(t, awaitProgress(t, p.Start(Endless(remote), Endless(mine.Region), "")).Close())
	wantFailure(share.Name(), "", "the request has been closed")
	long := strings.Repeat("n", 5000)
	WantError(t, p.Initiator.Copy(Cancelled(), remote.All(), mine.All(), ferry.CopyOptions{Notify: []byte(long)}), context.Canceled)
	wantFailure(share.Name(), long[:1024], "context canceled")
	Check(t, share.Close())
	WantError(t, p.Start(remote.All(), mine.All(), "late").Wait(), ferry.ErrRevoked)
	wantFailure("", "late", "revoked")

	p.WantNoNotification()
	Check(t, p.Peer.Close())
	WantError(t, WantEvent(t, p.Owner, ferry.PeerLeft, writer).Err, nil, "closed")
}

func aConnectThatIsCutShortLeavesNothingBehind(t *testing.T, p *Pair) {
	config := p.harness.Config()
	config.PeerTimeout = time.Hour
	owner, dialer := NewAgent(t, "owner", config), NewAgent(t, "dialer", config)
	before := leaktest.Take()
	// The deadline closes in on the very end of the set-up.
	for deadline, attempt := time.Millisecond, 0; attempt < 60; attempt++ {
		ctx, cancel := context.WithTimeout(p.Ctx, deadline)
		if peer, err := dialer.Connect(ctx, owner.Ticket()); err == nil {
			Check(t, peer.Close())
			deadline -= deadline / 8
		} else {
			WantError(t, err, context.DeadlineExceeded)
			deadline += deadline / 8
		}
		cancel()
		Eventually(t, "the owner to have no peer", func() bool { return len(owner.Peers()) == 0 })
	}
	Check(t, before.Await())
}

func anAgentWithoutCredentialsIsDenied(t *testing.T, p *Pair) {
	config := p.harness.Config()
	config.Secret = []byte("a guess, and long enough")
	uninvited, other := NewAgent(t, "uninvited", config), NewAgent(t, "other", config)
	WantError(t, ErrOf(uninvited.Connect(p.Ctx, p.Owner.Addr())), ferry.ErrDenied)
	WantError(t, ErrOf(uninvited.Connect(p.Ctx, strings.Replace(other.Ticket(), other.Addr(), p.Owner.Addr(), 1))), ferry.ErrDenied)
	if peers := p.Owner.Peers(); len(peers) != 1 {
		t.Fatalf("the owner has %d peers", len(peers))
	}
}

func thePathAndAnyFallbackCanBeAskedFor(t *testing.T, p *Pair) {
	for _, side := range []*Pair{p, p.Reversed()} {
		request := side.Start(side.Remote(make([]byte, 8)).All(), side.Local(make([]byte, 8)).All(), "")
		Check(t, errors.Join(request.Wait(), side.Peer.Fallback()))
		if want := p.harness.Path; side.Peer.Path() != want || request.Stats().Path != want {
			t.Fatalf("the peer is on %s, and the copy went by %s", side.Peer.Path(), request.Stats().Path)
		}
	}
	if p.harness.Path == "tcp" {
		return // there is nothing to fall back on
	}
	plain, hopeful := p.harness.Config(), p.harness.Config()
	plain.Transports, hopeful.Transports = []ferry.Transport{ferry.TCP()}, append(hopeful.Transports, ferry.TCP())
	owner := NewAgent(t, "plain", plain)
	for _, peer := range []*ferry.Peer{Connect(t, NewAgent(t, "hopeful", hopeful), owner.Ticket()).Peer, owner.Peers()[0]} {
		WantError(t, peer.Fallback(), nil, p.harness.Path+": ")
		if peer.Path() != "tcp" {
			t.Errorf("the path is %s", peer.Path())
		}
	}
}

func connectWorksAgainAfterEitherSideCloses(t *testing.T, p *Pair) {
	local := p.Local(make([]byte, 8))
	for round := range 4 {
		old, back, remote := p.Peer, p.Owner.Peers()[0], p.Remote(make([]byte, 8))
		closer, other, want := old, back, ferry.ErrClosed
		if round%2 == 1 && back != old {
			closer, other, want = back, old, ferry.ErrPeerLost
		}
		Check(t, errors.Join(closer.Close(), closer.Close()))
		p.Peer = Must(p.Initiator.Connect(p.Ctx, p.Owner.Ticket()))

		Await(t, other.Done(), "the other side to hear")
		WantError(t, old.Err(), want)
		WantError(t, p.Copy(local.All(), remote.All()), want)
		WantError(t, old.Notify(p.Ctx, nil), want)
		WantError(t, ErrOf(old.Open(p.Ctx, "any")), want)
		Check(t, p.Copy(local.All(), p.Remote(make([]byte, 8)).All()))
	}
}

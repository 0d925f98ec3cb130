package metrics_test

import (
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestRevocationsAndExpiriesAreCountedWithWhatTheyRefuse(t *testing.T) {
	onBothTransports(t, func(t *testing.T, p *conformance.Pair, path string) {
		memory, local := Must(p.Owner.Alloc(8)), p.Local(make([]byte, 8))
		closed, wasClosed := p.Share(memory.All())
		expiring, hasExpired := p.Share(memory.All())
		p.Share(memory.All())
		Check(t, closed.Close())
		Check(t, closed.Close())
		Check(t, expiring.Renew(time.Nanosecond))
		Await(t, expiring.Done(), "the expiry")
		Check(t, expiring.Close())

		WantError(t, p.Copy(wasClosed.All(), local.All()), ferry.ErrRevoked)
		WantError(t, p.Copy(local.Range(0, 3), hasExpired.Range(0, 3)), ferry.ErrRevoked)
		WantError(t, ErrOf(p.Peer.Open(p.Ctx, closed.Name())), ferry.ErrNotFound)
		wantSeries(t, p.Initiator, series{
			"requests_total{write,PATH}": 1, "request_errors_total{revoked,write,PATH}": 1,
			"requests_total{read,PATH}": 1, "request_errors_total{revoked,read,PATH}": 1,
			"peers{PATH}": 1, "regions": 1,
		}.on(path))

		want := series{
			"refusals_total{revoked,write,PATH}": 1, "refused_bytes_total{write,PATH}": 8,
			"refusals_total{revoked,read,PATH}": 1, "refused_bytes_total{read,PATH}": 3,
			"refusals_total{not_found,open,PATH}": 1,
			"share_revocations_total":             1, "share_expiries_total": 1,
			"peers{PATH}": 1, "regions": 1, "shares": 1,
		}.on(path)
		wantSeries(t, p.Owner, want)

		Check(t, memory.Close())
		want["share_revocations_total"]++
		delete(want, "regions")
		delete(want, "shares")
		wantSeries(t, p.Owner, want)
	})
}

func TestAFallbackIsCountedAtBothEnds(t *testing.T) {
	owner, initiator := conformance.NewAgent(t, "owner", tcpOnly()), conformance.NewAgent(t, "initiator", ferry.Config{})
	for range 2 { // the second finds the peer connected
		conformance.Connect(t, initiator, owner.Ticket())
	}
	for _, agent := range []*ferry.Agent{owner, initiator} {
		wantSeries(t, agent, series{"fallbacks_total{tcp}": 1, "peers{tcp}": 1})
	}
}

// Nothing is scraped before the end here, so the counts are still with the peer and its lanes.
func TestCountsOutliveAPeerAndTheAgent(t *testing.T) {
	onBothTransports(t, func(t *testing.T, p *conformance.Pair, path string) {
		remote, local := p.Remote(make([]byte, large)), p.Local(make([]byte, large))
		Check(t, p.Copy(remote.All(), local.All()))
		Check(t, p.Owner.Close())
		Await(t, p.Peer.Done(), "the loss")
		WantError(t, p.Copy(remote.All(), local.All()), ferry.ErrPeerLost)
		wantSeries(t, p.Initiator, series{
			"requests_total{write,PATH}": 2, "request_bytes_total{write,PATH}": large,
			"request_errors_total{peer_lost,write,PATH}": 1, "peers_lost_total{PATH,left}": 1, "regions": 1,
		}.on(path))
		wantSeries(t, p.Owner, series{"served_bytes_total{write,PATH}": large, "share_revocations_total": 1}.on(path))
	})
}

func TestAPeerThatFailsIsLostButOneThatReconnectsIsNot(t *testing.T) {
	owner := conformance.NewAgent(t, "owner", tcpOnly())
	proxy := Must(fault.NewProxy(owner.Addr()))
	t.Cleanup(proxy.Close)
	p := conformance.Connect(t, conformance.NewAgent(t, "initiator", tcpOnly()), proxy.Reroute(owner.Ticket()))
	p.Owner = owner
	remote, local := p.Remote(make([]byte, 8)), p.Local(make([]byte, 8))
	Check(t, p.Copy(remote.All(), local.All()))
	for connection := range proxy.Connections() {
		proxy.Cut(connection)
	}
	Check(t, p.Copy(remote.All(), local.All()))
	wantSeries(t, owner, series{"served_bytes_total{write,tcp}": 16, "peers{tcp}": 1, "regions": 1, "shares": 1})

	proxy.Close()
	Await(t, p.Peer.Done(), "the loss")
	wantSeries(t, p.Initiator, series{
		"requests_total{write,tcp}": 2, "request_bytes_total{write,tcp}": 16, "peers_lost_total{tcp,failed}": 1, "regions": 1,
	})
}

// Package e2e tests agents through the public API. What must hold on every transport and store is in package
// conformance, and these tests are the rest.
package e2e

import (
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

var (
	noOptions ferry.CopyOptions
	newAgent  = conformance.NewAgent
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func tcpOnly() ferry.Config { return ferry.Config{Transports: []ferry.Transport{ferry.TCP()}} }

func harnessOf(config ferry.Config) conformance.Harness {
	return conformance.Harness{Config: func() ferry.Config { return config }}
}

func newPair(t testing.TB, config ferry.Config) *conformance.Pair {
	return harnessOf(config).NewPair(t)
}

// newProxiedPair connects two agents over TCP through a proxy.
func newProxiedPair(t *testing.T, config ferry.Config) (*conformance.Pair, *fault.Proxy) {
	config.Transports = tcpOnly().Transports
	owner := newAgent(t, "owner", config)
	initiator, forward := newAgent(t, "initiator", config), newProxy(t, owner.Addr())
	p := conformance.Connect(t, initiator, forward.Reroute(owner.Ticket()))
	p.Owner = owner
	return p, forward
}

func newProxy(t *testing.T, to string) *fault.Proxy {
	forward := Must(fault.NewProxy(to))
	t.Cleanup(forward.Close)
	return forward
}

// awaitBulkLanes copies until each of the link's connections, from the first one on, has carried a chunk. It returns those
// of the bulk lanes.
func awaitBulkLanes(t *testing.T, p *conformance.Pair, forward *fault.Proxy, first, count int) (connections []int) {
	const size, chunk = 12 << 20, 16 << 10
	remote, local := p.Remote(make([]byte, size)), p.Local(make([]byte, size))
	for lane := range count {
		connections = append(connections, first+1+lane)
	}
	Eventually(t, "the bulk lanes", func() bool {
		Check(t, p.Copy(remote.All(), local.All()))
		return forward.Connections() > first+count && !slices.ContainsFunc(connections, func(c int) bool { return len(forward.Dialed(c)) < chunk })
	})
	p.Drain()
	return connections
}

package conn

import (
	"errors"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/transport/shm"
	"github.com/ferry-xfer/ferry/internal/transport/tcp"
)

// All of a set-up is on one connection, so the count does not depend on time.
func TestConnectTakesFourRoundTripsOrFiveIfOnlyTheAcceptorAsksForTLS(t *testing.T) {
	asks := func(c *Config) { c.Encryption = handshake.EncryptionOn }
	certified := func(c *Config) { c.TLS = Certified(1) }
	plain := func(*Config) {}
	for name, c := range map[string]struct {
		dialer, acceptor func(*Config)
		want             int
	}{
		"in the clear":      {plain, plain, 4},
		"both ask":          {asks, asks, 4},
		"the dialer asks":   {asks, plain, 4},
		"the acceptor asks": {plain, asks, 5},
		"certificates":      {certified, certified, 4},
	} {
		t.Run(name, func(t *testing.T) {
			start := func(change func(*Config), sessions Sessions, brokenHere transport.Transport) *Manager {
				return newManagerOf(t, sessions, func(c *Config) { c.Secret = []byte("known to both of them"); change(c) },
					brokenHere, shm.Transport{}, tcp.Transport{})
			}
			accepted := make(keptLinks, 1)
			dialer := start(c.dialer, anySession{}, untried{})
			acceptor := start(c.acceptor, accepted, transport.Broken{Named: untried{}.Name(), Cause: errors.New("it has no device")})
			Check(t, acceptor.listening.beacon.Load().Close()) // so it seems to be on another host
			defer acceptor.listening.beacon.Store(nil)

			for _, byTicket := range []bool{true, false} {
				line := fault.NewDelayLine(t, acceptor.Addr(), 4*time.Millisecond, 0)
				where := line.Addr()
				if byTicket {
					where = line.Reroute(acceptor.Ticket())
				}
				near, far := connect(t, dialer, where, accepted)
				if got := line.RoundTrips(); got != c.want || line.Connections() != 1 {
					t.Errorf("it took %d round trips and %d connections", got, line.Connections())
				}
				for _, link := range []Link{near, far} {
					WantError(t, link.Fallback, nil, "it has no device", "shm: the peer is on another host")
				}
			}
		})
	}
}

// An untried transport must be ruled out before it is used.
type untried struct{ transport.Connector }

func (untried) Name() string { return "untried" }

func TestSharedMemoryIsTriedUnlessItIsSurelyOutOfReach(t *testing.T) {
	dir := ShortTempDir(t)
	for name, c := range map[string]struct {
		change func(*Config)
		hide   func(*Manager)
	}{
		"the beacon is found":   {nil, func(*Manager) {}},
		"there is no beacon":    {nil, func(m *Manager) { Check(t, m.listening.beacon.Swap(nil).Close()) }},
		"a directory is shared": {func(c *Config) { c.SocketDir = dir }, func(m *Manager) { Check(t, m.listening.beacon.Load().Close()) }},
	} {
		accepted := make(keptLinks, 1)
		acceptor := newManagerOf(t, accepted, c.change, shm.Transport{}, tcp.Transport{})
		c.hide(acceptor)
		near, _ := connect(t, newManagerOf(t, anySession{}, c.change, shm.Transport{}, tcp.Transport{}), acceptor.Ticket(), accepted)
		if near.Path != "shm" {
			t.Errorf("%s: the path is %s, because %v", name, near.Path, near.Fallback)
		}
		if beacon := acceptor.listening.beacon.Swap(nil); beacon != nil {
			_ = beacon.Close()
		}
	}
}

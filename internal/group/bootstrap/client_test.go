package bootstrap

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestRanksAgree(t *testing.T) {
	for _, size := range []int{1, 2, 5, 64} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			leaktest.During(t)
			onLoopback := func(m *Client, _ int) error {
				if m.LocalIP() != loopback {
					return fmt.Errorf("the local IP is %v", m.LocalIP())
				}
				return nil
			}
			configs := ranks(t, size)
			wantSuccess(t, begin(t, onLoopback, configs...))
			WantError(t, ErrOf(os.Stat(configs[0].Root)), os.ErrNotExist)
			wantSuccess(t, begin(t, onLoopback, overTCP(configs)...))
		})
	}
}

func TestOneRankNeedsNothing(t *testing.T) {
	m := open(t.Context(), t, Config{Size: 1})
	largest := Noise(1, MaxContribution)
	WantBytes(t, Must(m.Agree(largest, nil))[0], largest)
	WantError(t, ErrOf(m.Agree(append(largest, 0), nil)), errs.ErrLimit, "rank 0", "4097 bytes")
}

func TestCertificatesStandInForTheSecret(t *testing.T) {
	for _, configs := range [][]Config{ranks(t, 2), overTCP(ranks(t, 2))} {
		for rank := range configs {
			configs[rank].Secret, configs[rank].TLS = nil, Certified(1)
		}
		first := begin(t, succeed, configs[0])
		outsider := configs[1]
		outsider.TLS = Certified(2)
		outsider.TLS.RootCAs = configs[0].TLS.RootCAs
		WantError(t, runRank(t.Context(), outsider, succeed), errs.ErrDenied)
		wantSuccess(t, append(first, begin(t, succeed, configs[1])...))
	}
}

func TestAFastRankWaitsForTheNextBootstrap(t *testing.T) {
	for _, configs := range [][]Config{ranks(t, 2), overTCP(ranks(t, 2))} {
		slow, fast := open(t.Context(), t, configs[0]), open(t.Context(), t, configs[1])
		agreed := Begin(func() error { return ErrOf(slow.Agree(nil, nil)) })
		Check(t, ErrOf(fast.Agree(nil, nil)))
		Check(t, Await(t, agreed, "rank 0"))

		configs[0].Secret, configs[1].Secret = []byte("next, and long enough"), []byte("next, and long enough")
		next := begin(t, succeed, configs[1])
		WantPending(t, next[0], "the next bootstrap")
		Check(t, slow.Close())
		wantSuccess(t, append(next, begin(t, succeed, configs[0])...))
	}
}

func TestARetryDoesNotGetTheOldOutcome(t *testing.T) {
	configs := ranks(t, 3)
	root := open(t.Context(), t, configs[0])
	WantError(t, runRank(t.Context(), configs[1], func(*Client, int) error { return errs.ErrLimit }), errs.ErrLimit)
	retry := begin(t, succeed, configs[1])
	WantPending(t, retry[0], "the retry")
	WantError(t, runRank(t.Context(), configs[2], succeed), errs.ErrLimit)
	Check(t, root.Close())
	wantSuccess(t, append(retry, begin(t, succeed, configs[0], configs[2])...))
}

func TestOnlyAStaleSocketIsReplaced(t *testing.T) {
	configs := ranks(t, 2)
	stale := Must(net.ListenUnix("unix", &net.UnixAddr{Name: configs[0].Root}))
	stale.SetUnlinkOnClose(false)
	Check(t, stale.Close())
	wantSuccess(t, begin(t, succeed, configs...))

	Check(t, os.WriteFile(configs[0].Root, []byte("kept"), 0o600))
	WantError(t, runRank(t.Context(), configs[0], succeed), nil, "rank 0 cannot listen at "+configs[0].Root)
	WantBytes(t, Must(os.ReadFile(configs[0].Root)), []byte("kept"))
}

func TestBadConfigurations(t *testing.T) {
	for _, c := range []struct {
		config Config
		kind   error
		phrase string
	}{
		{Config{}, errs.ErrRange, "size of 0"},
		{Config{Size: MaxSize + 1}, errs.ErrLimit, "4097"},
		{Config{Rank: -1, Size: 2}, errs.ErrRange, "rank -1"},
		{Config{Rank: 2, Size: 2}, errs.ErrRange, "rank 2"},
		{Config{Size: 2, Root: "relative/path"}, errs.ErrNotFound, "relative/path"},
		{Config{Size: 2, Root: "127.0.0.1:0"}, errs.ErrNotFound, "fixed port"},
		{Config{Size: 2, Root: strings.Repeat("/long", 30)}, errs.ErrLimit, "103 bytes"},
		{Config{Size: 2, Root: t.Name() + ":1"}, errs.ErrDenied, "a secret or TLS"},
	} {
		WantError(t, c.config.check(), c.kind, c.phrase)
	}
	config := ranks(t, 2)[0]
	config.TLS = new(tls.Config)
	WantError(t, ErrOf(Open(t.Context(), config)), nil, "no certificate")
}

func TestOnlyANameListensEverywhere(t *testing.T) {
	for root, want := range map[string]string{
		"gpu007:7": ":7", "localhost:7": "localhost:7", "192.0.2.1:7": "192.0.2.1:7", "[::1]:7": "[::1]:7",
	} {
		if got := listenAddress(root); got != want {
			t.Errorf("%s listens at %s, want %s", root, got, want)
		}
	}
}

// reachedAt is a connection that seems to have come in by some interface.
type reachedAt struct {
	net.Conn
	ip string
}

func (r reachedAt) LocalAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(r.ip)} }

func TestRankZeroLearnsItsAddressFromAnotherHost(t *testing.T) {
	for want, reached := range map[string][]string{
		"192.0.2.1": {"127.0.0.1", "127.0.1.1", "192.0.2.1", "127.0.1.1"},
		"127.0.1.1": {"127.0.0.1", "127.0.1.1"},
	} {
		s := newServer(t.Context(), Config{Size: len(reached)})
		for rank, ip := range reached {
			near, far := net.Pipe()
			defer near.Close()
			Check(t, s.admit(connection{reachedAt{far, ip}, far}, hello{Version: version, Rank: rank, Size: len(reached)}))
		}
		if s.ip != netip.MustParseAddr(want) {
			t.Errorf("reached at %v, rank 0 chose %v", reached, s.ip)
		}
	}
}

package etcd_test

import (
	"context"
	"crypto/tls"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/etcd"
	"github.com/ferry-xfer/ferry/internal/test/etcdtest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func wantRefused(t *testing.T, cfg etcd.Config, kind error, phrases ...string) {
	t.Helper()
	err := ErrOf(etcd.Open(Context(t), cfg))
	WantError(t, err, kind, phrases...)
	WantPlainText(t, err)
	t.Log(err)
	if strings.Contains(err.Error(), "sesame") {
		t.Fatal("the error holds the password")
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	address := listener.Addr().String()
	good := []string{address}
	for phrase, cfg := range map[string]etcd.Config{
		"no endpoint":   {},
		"not host:port": {Endpoints: []string{address + "/v3"}},
		"must not hold": {Endpoints: []string{"http://me:sesame@" + address}},
		"plain http":    {Endpoints: []string{"http://" + address}, TLS: new(tls.Config)},
		"go together":   {Endpoints: good, Password: "sesame"},
		"only one":      {Endpoints: good, Username: "me"},
	} {
		wantRefused(t, cfg, nil, phrase)
	}
	wantRefused(t, etcd.Config{Endpoints: good, Lease: -time.Second}, ferry.ErrRange, "a lease of -1s")
	wantRefused(t, etcd.Config{Endpoints: good, Timeout: -1}, ferry.ErrRange, "a timeout of -1")
}

func TestAnUnreachableEtcdIsNamed(t *testing.T) {
	t.Parallel()
	silent := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	cfg := etcd.Config{Endpoints: []string{silent.Addr().String()}, Username: "me", Password: "sesame", Timeout: 300 * time.Millisecond}
	wantRefused(t, cfg, nil, cfg.Endpoints[0], "no answer")
	WantError(t, ErrOf(etcd.Open(Cancelled(), cfg)), context.Canceled)

	// The near end of a connection has a port that is ours, and on which nothing listens.
	conn := Must(net.Dial("tcp", cfg.Endpoints[0]))
	defer conn.Close()
	cfg.Endpoints, cfg.Timeout = []string{conn.LocalAddr().String()}, 2*time.Second
	wantRefused(t, cfg, nil, cfg.Endpoints[0], "connection refused")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	c := etcdtest.StartTLS(t, 1)
	cfg := configFor(c)
	a := join(t, open(t, cfg), "a")
	cfg.Endpoints = []string{" https://" + cfg.Endpoints[0] + "/ "}
	b := join(t, open(t, cfg), "b")
	wantTransfer(t, a, connect(t, a, "b"), b)

	cfg.TLS = nil // https alone trusts the system's authorities
	wantRefused(t, cfg, ferry.ErrDenied, c.Endpoints()[0], "unknown authority")
	cfg.TLS = &tls.Config{RootCAs: c.TLS().RootCAs}
	wantRefused(t, cfg, ferry.ErrDenied, "certificate")
	wantRefused(t, etcd.Config{Endpoints: c.Endpoints(), Timeout: 2 * time.Second}, nil, "expect TLS")
}

func TestTLSIsNotDroppedForAPlainEtcd(t *testing.T) {
	t.Parallel()
	cfg := configFor(etcdtest.Start(t, 1))
	cfg.TLS, cfg.Timeout = Certified(1), 2*time.Second
	wantRefused(t, cfg, nil, "handshake")
}

func TestAuthentication(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, 1)
	c.RequireLogin("ferry", "open sesame", "/ferry/")
	cfg := configFor(c)
	cfg.Lease = 9 * time.Second // a call with a token from before the wipe hangs for a third of it
	wantRefused(t, cfg, ferry.ErrDenied, "needs a user name")
	cfg.Username, cfg.Password = "ferry", "shut sesame"
	wantRefused(t, cfg, ferry.ErrDenied, `"ferry"`, "password")
	cfg.Password, cfg.Prefix = "open sesame", "/elsewhere"
	wantRefused(t, cfg, ferry.ErrDenied, "permission denied")

	cfg.Prefix = ""
	dir := open(t, cfg)
	a, w := join(t, dir, "a"), watch(t, dir)
	w.want("+a")
	wantWorking := func() {
		t.Helper()
		b := join(t, dir, "b")
		wantTransfer(t, b, connect(t, b, "a"), a)
		WantError(t, ErrOf(ferry.NewAgent("a", ferry.Config{Directory: dir})), ferry.ErrExists, "live holder")
		w.awaitPresent("a", "b")
		Check(t, b.Close())
		w.awaitPresent("a")
	}
	wantWorking()

	c.Kill()
	c.Restart()
	wantWorking()
	Must(c.Client().UserChangePassword(Context(t), "ferry", cfg.Password)) // which ends the user's tokens
	wantWorking()
	c.Wipe()
	wantWorking()
	c.RequireLogin("ferry", cfg.Password, "/ferry/")
	wantWorking()

	Must(c.Client().UserChangePassword(Context(t), "ferry", "another"))
	WantError(t, ErrOf(dir.Agents(Context(t))), ferry.ErrDenied, "password")
	for _, err := range dir.Watch(Context(t)) {
		WantError(t, err, ferry.ErrDenied, "password")
	}
}

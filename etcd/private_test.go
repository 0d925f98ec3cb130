package etcd_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/etcd"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/group/bootstrap"
	"github.com/ferry-xfer/ferry/internal/test/etcdtest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// behindTLS returns an endpoint that leads to a plain one, and asks for no certificate.
func behindTLS(t *testing.T, plain string) string {
	config := Certified(1)
	config.NextProtos = []string{"h2"}
	listener := Must(tls.Listen("tcp", "127.0.0.1:0", config))
	var pipes sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); pipes.Wait() })
	pipes.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, dialErr := net.Dial("tcp", plain)
			if dialErr != nil { // etcd is restarting
				_ = near.Close()
				continue
			}
			pipes.Go(func() { _, _ = io.Copy(far, near); _ = far.Close() })
			pipes.Go(func() { _, _ = io.Copy(near, far); _ = near.Close() })
		}
	})
	return listener.Addr().String()
}

func TestAKeyInEtcdAdmitsOtherHostsOnlyIfEtcdAsksForACredential(t *testing.T) {
	t.Parallel()
	wantLocal := func(cfg etcd.Config, want bool) {
		t.Helper()
		dir := open(t, cfg)
		owner, dialer := join(t, dir, "owner"), join(t, dir, "dialer")
		wantTransfer(t, dialer, connect(t, dialer, "owner"), owner)
		key := Must(hook.Follow(dir).Find(Context(t), directory.Agents, "owner")).Key
		if ticket := Must(wire.ParseTicket(owner.Ticket())); handshake.IsLocal(key) != want || bytes.Equal(key, ticket.Key[:]) {
			t.Errorf("at %v, user %q has published a key that is the ticket's, or for the wrong hosts", cfg.Endpoints, cfg.Username)
		}
		Check(t, errors.Join(owner.Close(), dialer.Close()))
	}
	c := etcdtest.Start(t, 1)
	cfg := configFor(c)
	wantLocal(cfg, true)
	unasked := cfg
	unasked.Endpoints, unasked.TLS = []string{behindTLS(t, cfg.Endpoints[0])}, Certified(1)
	wantLocal(unasked, true)
	cfg.Username, cfg.Password = "me", "a password"
	wantLocal(cfg, true) // etcd does not ask for it yet
	c.RequireLogin(cfg.Username, cfg.Password, "/ferry/")
	wantLocal(cfg, false)

	cfg.Lease = 9 * time.Second // a call with a token from before the wipe hangs for a third of it
	dir := open(t, cfg)
	c.Wipe()
	Eventually(t, "the loss of the login to be noticed", func() bool { return ErrOf(dir.Agents(Context(t))) == nil && !hook.Follow(dir).Private() })

	c = etcdtest.StartTLS(t, 1)
	cfg = configFor(c)
	cfg.TLS = c.TLS()
	wantLocal(cfg, false)
}

// Anyone can write to an etcd that asks for nothing, and could lead a rank to their own host.
func TestARankTakesNoSecretForOtherHostsFromAnEtcdThatAsksForNothing(t *testing.T) {
	t.Parallel()
	dir := hook.Follow(open(t, configFor(etcdtest.Start(t, 1))))
	entry := directory.Entry{Kind: directory.Groups, Name: "job", Addresses: []string{newAgent(t, "other", ferry.Config{}).Addr()}, Key: handshake.NewKey(true)}
	t.Cleanup(Must(dir.Publish(Context(t), entry, slog.New(slog.DiscardHandler))))
	_, err := bootstrap.Open(Context(t), bootstrap.Config{Rank: 1, Size: 2, Root: "job", Listing: &bootstrap.Listing{Directory: dir}})
	WantError(t, err, ferry.ErrDenied, "asks for no login or certificate", "FERRY_SECRET")
}

func TestASecretOnOneSideOnlyIsExplainedOnce(t *testing.T) {
	t.Parallel()
	dir := open(t, configFor(etcdtest.Start(t, 1)))
	config := ferry.Config{Directory: dir, Advertise: []string{"127.0.0.1", "localhost"}}
	without := newAgent(t, "without", config)
	config.Secret = []byte("known to only one")
	with := newAgent(t, "with", config)
	WantError(t, ErrOf(without.Connect(Context(t), "with")), ferry.ErrDenied, "set FERRY_SECRET here too")
	err := ErrOf(with.Connect(Context(t), "without"))
	WantError(t, err, ferry.ErrDenied, "set FERRY_SECRET there too")
	if strings.Count(err.Error(), "FERRY_SECRET") != 1 {
		t.Errorf("each address repeats the cause: %v", err)
	}
}

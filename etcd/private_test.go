package etcd_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/etcd"
	"github.com/ferry-xfer/ferry/internal/directory"
	"github.com/ferry-xfer/ferry/internal/etcdtest"
	"github.com/ferry-xfer/ferry/internal/handshake"
	"github.com/ferry-xfer/ferry/internal/hook"
	"github.com/ferry-xfer/ferry/internal/rendezvous"
	. "github.com/ferry-xfer/ferry/internal/testkit"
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
			far := Must(net.Dial("tcp", plain))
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

	c = etcdtest.StartTLS(t, 1)
	cfg = configFor(c)
	cfg.TLS = c.TLS()
	wantLocal(cfg, false)
}

// Anyone can write to an etcd that asks for nothing, and could lead a dialer to their own host.
func TestAKeyForOtherHostsIsNotTakenFromAnEtcdThatAsksForNothing(t *testing.T) {
	t.Parallel()
	dir := open(t, configFor(etcdtest.Start(t, 1)))
	key := handshake.NewKey(true)
	for _, kind := range []directory.Kind{directory.Agents, directory.Groups} {
		entry := directory.Entry{Kind: kind, Name: "owner", Addresses: []string{newAgent(t, "owner", ferry.Config{}).Addr()}, Key: key}
		t.Cleanup(Must(hook.Follow(dir).Publish(Context(t), entry, slog.New(slog.DiscardHandler))))
	}
	for _, err := range []error{
		ErrOf(join(t, dir, "dialer").Connect(Context(t), "owner")),
		ErrOf(rendezvous.Open(Context(t), rendezvous.Config{Rank: 1, Size: 2, Root: "owner", Listing: &rendezvous.Listing{Directory: hook.Follow(dir)}})),
	} {
		WantError(t, err, ferry.ErrDenied, "asks for no login or certificate", "FERRY_SECRET")
	}
}

package e2e

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestABadTicketIsDeniedAndNeverPrinted(t *testing.T) {
	ctx, owner, dialer := Context(t), newAgent(t, "owner", ferry.Config{}), newAgent(t, "dialer", ferry.Config{})
	ticket := owner.Ticket()
	credential := ticket[strings.LastIndex(ticket, "/")+1:]
	changed := func(at int) string {
		replacement := "A"
		if ticket[at] == 'A' {
			replacement = "B"
		}
		return ticket[:at] + replacement + ticket[at+1:]
	}
	for bad, cause := range map[string]string{
		changed(len(ticket) - 1):               "the ticket is wrong",
		changed(len(ticket) - len(credential)): "not the instance",
		ticket[:len(ticket)-3]:                 "cut short",
		ticket[3:]:                             "does not have the form",
		"ferry1/nowhere/" + credential:         "not host:port",
		owner.Addr():                           "use the agent's ticket",
	} {
		err := ErrOf(dialer.Connect(ctx, bad))
		WantError(t, err, ferry.ErrDenied, cause)
		if strings.Contains(err.Error(), credential[30:50]) {
			t.Errorf("the error shows the credential: %v", err)
		}
	}
	WantError(t, ErrOf(dialer.Connect(ctx, "decoder-3")), ferry.ErrNotFound, `"decoder-3"`, "no directory")
	if peers := owner.Peers(); len(peers) != 0 {
		t.Fatalf("%d peers got in", len(peers))
	}
}

func TestATicketIsGoodForOneInstance(t *testing.T) {
	p := newPair(t, tcpOnly())
	ticket, address, remote := p.Owner.Ticket(), p.Owner.Addr(), p.Remote(make([]byte, 8))
	Check(t, p.Owner.Close())
	Await(t, p.Peer.Done(), "the goodbye")
	WantError(t, ErrOf(p.Initiator.Connect(p.Ctx, ticket)), ferry.ErrPeerLost, "refused")

	restarted := newAgent(t, "owner", ferry.Config{Listen: address})
	WantError(t, ErrOf(p.Initiator.Connect(p.Ctx, ticket)), ferry.ErrDenied, "earlier instance")
	if Must(p.Initiator.Connect(p.Ctx, restarted.Ticket())) == p.Peer {
		t.Fatal("the new instance is taken for the old one")
	}
	WantError(t, p.Copy(remote.All(), p.Local(make([]byte, 8)).All()), ferry.ErrPeerLost)
}

func TestASecretAdmitsByAddressThroughOnePort(t *testing.T) {
	ctx, secret := Context(t), []byte("a secret that must stay off the wire")
	with := func(secret []byte) *ferry.Agent {
		return newAgent(t, "agent", ferry.Config{Secret: secret, Transports: tcpOnly().Transports})
	}
	owner := with(secret)
	forward := newProxy(t, owner.Addr())
	WantError(t, ErrOf(with([]byte("another, and long enough")).Connect(ctx, forward.Addr())), ferry.ErrDenied, "the secret is wrong")
	WantError(t, ErrOf(with(secret).Connect(ctx, with(nil).Addr())), ferry.ErrDenied, "has no secret")

	p := conformance.Connect(t, with(secret), forward.Addr())
	p.Owner = owner
	pool := forward.Connections()
	theirs, mine := make([]byte, 16<<20), bytes.Repeat([]byte("in clear"), 2<<20)
	Check(t, p.Copy(p.Remote(theirs).All(), p.Local(mine).All()))
	WantBytes(t, theirs, mine)
	if forward.Saw(secret) || !forward.Saw([]byte("in clear")) {
		t.Error("the proxy should have seen the bytes, and not the secret")
	}
	if now, most := forward.Connections(), max(runtime.GOMAXPROCS(0), 4); now > pool+most {
		t.Errorf("the pool grew from %d connections to %d", pool, now)
	}
}

func TestNoCredentialReachesTheWireALogOrAnError(t *testing.T) {
	ctx, secret, guess := Context(t), Noise(1, 33), Noise(2, 33)
	var said bytes.Buffer
	logger := slog.New(slog.NewJSONHandler(&said, &slog.HandlerOptions{Level: slog.LevelDebug}))
	with := func(secret []byte) *ferry.Agent {
		return newAgent(t, "agent", ferry.Config{Secret: secret, Logger: logger})
	}
	owner, friend, guesser, holder := with(secret), with(secret), with(guess), with(nil)
	forward, ticket := newProxy(t, owner.Addr()), owner.Ticket()
	credential := ticket[strings.LastIndex(ticket, "/")+1:]
	key := Must(base64.RawURLEncoding.DecodeString(credential))[16:]

	Must(friend.Connect(ctx, forward.Addr()))
	Must(holder.Connect(ctx, forward.Reroute(ticket)))
	failures := []error{
		ErrOf(guesser.Connect(ctx, forward.Addr())),
		ErrOf(friend.Connect(ctx, holder.Addr())),
		ErrOf(holder.Connect(ctx, strings.Replace(ticket, owner.Addr(), guesser.Addr(), 1))),
		ErrOf(holder.Connect(ctx, credential)),
		ErrOf(holder.Connect(ctx, ticket+ticket)),
		ErrOf(friend.Connect(ctx, strings.ReplaceAll(ticket, "/", ""))),
		ErrOf(friend.Connect(ctx, strings.ReplaceAll(ticket, "/", " "))),
		ErrOf(ferry.NewAgent("", ferry.Config{Secret: secret})),
	}
	for _, agent := range []*ferry.Agent{friend, guesser, holder, owner} {
		Check(t, agent.Close())
	}
	if !strings.Contains(said.String(), "the secret is wrong") || !forward.Saw([]byte(`"proof"`)) {
		t.Fatalf("the handshakes were not seen; the log has:\n%s", &said)
	}
	for _, err := range failures {
		WantError(t, err, nil)
		fmt.Fprintf(&said, "%+v\n", err)
	}
	fmt.Fprintf(&said, "%v %+v %#v %s", owner, owner, owner, friend.Ticket())

	for name, raw := range map[string][]byte{"secret": secret, "guess": guess, "ticket's key": key} {
		for _, form := range []string{string(raw), hex.EncodeToString(raw), fmt.Sprintf("%d", raw), base64.StdEncoding.EncodeToString(raw)[:40], credential[24:]} {
			if forward.Saw([]byte(form)) || strings.Contains(said.String(), form) {
				t.Fatalf("the %s shows as %q, on the wire or in:\n%s", name, form, &said)
			}
		}
	}
}

func TestARecordedConnectionCannotBeReplayed(t *testing.T) {
	for _, config := range []ferry.Config{{}, {TLS: Certified(trusted)}} {
		p, forward := newProxiedPair(t, config)
		Check(t, p.Peer.Notify(p.Ctx, []byte("once")))
		p.WantNotification("once")
		conformance.WantEvent(t, p.Owner, ferry.PeerJoined, "initiator")

		awaitBulkLanes(t, p, forward, 0, 2)
		for i := range forward.Connections() {
			conn := Must(net.Dial("tcp", p.Owner.Addr())).(*net.TCPConn)
			Check(t, conn.SetDeadline(time.Now().Add(Patience)))
			Must(conn.Write(forward.Dialed(i)))
			answer, err := io.ReadAll(conn)
			Check(t, conn.Close())
			if errors.Is(err, os.ErrDeadlineExceeded) || bytes.Contains(answer, []byte(`"proof"`)) {
				t.Fatalf("connection %d was let in again: %q, %v", i, answer, err)
			}
		}
		p.WantNoNotification()
		WantError(t, ErrOf(p.Owner.NextEvent(Cancelled())), context.Canceled)
		Check(t, p.Peer.Notify(p.Ctx, nil))
	}
}

func TestManyAgentsStartAtOnceOnPortsOfTheirOwn(t *testing.T) {
	var starters sync.WaitGroup
	agents, config := make([]*ferry.Agent, 64), ferry.Config{SocketDir: ShortTempDir(t)}
	for i := range agents {
		starters.Go(func() { agents[i] = newAgent(t, fmt.Sprint(i), config) })
	}
	starters.Wait()
	if sockets := Must(os.ReadDir(config.SocketDir)); len(sockets) != len(agents) {
		t.Fatalf("the directory holds %d sockets", len(sockets))
	}
	for _, agent := range agents {
		if name := Must(agents[0].Connect(Context(t), agent.Ticket())).Name(); name != agent.Name() {
			t.Fatalf("the ticket of agent %s leads to %s", agent.Name(), name)
		}
	}
}

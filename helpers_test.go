package ferry_test

import (
	"context"
	"runtime"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/fault"
	"github.com/ferry-xfer/ferry/internal/leaktest"
	. "github.com/ferry-xfer/ferry/internal/testkit"
)

var noOptions ferry.CopyOptions

func TestMain(m *testing.M) {
	runOwnerIfAsked()
	leaktest.Main(m)
}

// A pair is an owner of memory, and an initiator that is connected to it.
type pair struct {
	t                testing.TB
	ctx              context.Context
	path             string
	owner, initiator *ferry.Agent
	peer             *ferry.Peer // the owner, as the initiator sees it
}

// onEveryPath runs a test between two agents on each transport, and on an agent connected to itself.
func onEveryPath(t *testing.T, test func(*testing.T, *pair)) {
	onEveryTransport(t, test)
	t.Run("self", func(t *testing.T) {
		p := &pair{t: t, ctx: Context(t), path: "local", owner: newAgent(t, "owner", ferry.Config{})}
		p.initiator, p.peer = p.owner, Must(p.owner.Connect(p.ctx, p.owner.Ticket()))
		test(t, p)
	})
}

func onEveryTransport(t *testing.T, test func(*testing.T, *pair)) {
	if runtime.GOOS == "linux" {
		t.Run("shm", func(t *testing.T) { test(t, newPair(t, "shm", ferry.Config{})) })
	}
	t.Run("tcp", func(t *testing.T) { test(t, newPair(t, "tcp", tcpOnly())) })
	t.Run("tls", func(t *testing.T) {
		config := tcpOnly()
		config.TLS = Certified(trusted)
		test(t, newPair(t, "tcp", config))
	})
}

func tcpOnly() ferry.Config { return ferry.Config{Transports: []ferry.Transport{ferry.TCP()}} }

func newPair(t testing.TB, path string, config ferry.Config) *pair {
	p := &pair{t: t, ctx: Context(t), path: path, owner: newAgent(t, "owner", config), initiator: newAgent(t, "initiator", config)}
	p.peer = Must(p.initiator.Connect(p.ctx, p.owner.Ticket()))
	return p
}

func newAgent(t testing.TB, name string, config ferry.Config) *ferry.Agent {
	agent := Must(ferry.NewAgent(name, config))
	t.Cleanup(func() { Check(t, agent.Close()) })
	return agent
}

// lend shares a list of the owner's for reading and writing, and opens it at the initiator.
func (p *pair) lend(l ferry.List) (*ferry.Share, *ferry.Region) {
	share := Must(p.owner.Share(l, ferry.ShareOptions{Access: ferry.Read | ferry.Write}))
	return share, Must(p.peer.Open(p.ctx, share.Name()))
}

// remote returns memory of the owner's, and the initiator's region for it.
func (p *pair) remote(content []byte) *ferry.Region {
	_, region := p.lend(Must(p.owner.Register(content)).All())
	return region
}

func (p *pair) local(content []byte) *ferry.Region { return Must(p.initiator.Register(content)) }

func (p *pair) copy(dst, src ferry.List) error { return p.initiator.Copy(p.ctx, dst, src, noOptions) }

func (p *pair) start(dst, src ferry.List, options ferry.CopyOptions) *ferry.Request {
	request := Must(p.initiator.Prepare(dst, src))
	Check(p.t, request.Start(p.ctx, options))
	return request
}

func (p *pair) wantNotification(want string) {
	p.t.Helper()
	if got := Must(p.owner.NextNotification(p.ctx)); string(got.Data) != want {
		p.t.Fatalf("got notification %.40q, want %.40q", got.Data, want)
	}
}

func (p *pair) wantNoNotification() {
	p.t.Helper()
	if got, err := p.owner.NextNotification(Cancelled()); err == nil {
		p.t.Fatalf("got notification %.40q, want none", got.Data)
	}
}

// newProxiedPair connects two agents over TCP through a proxy.
func newProxiedPair(t *testing.T, config ferry.Config) (*pair, *fault.Proxy) {
	config.Transports = tcpOnly().Transports
	p := &pair{t: t, ctx: Context(t), path: "tcp", owner: newAgent(t, "owner", config), initiator: newAgent(t, "initiator", config)}
	forward := newProxy(t, p.owner.Addr())
	p.peer = Must(p.initiator.Connect(p.ctx, forward.Reroute(p.owner.Ticket())))
	return p, forward
}

func newProxy(t *testing.T, to string) *fault.Proxy {
	forward := Must(fault.NewProxy(to))
	t.Cleanup(forward.Close)
	return forward
}

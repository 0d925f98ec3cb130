package conformance

import (
	"context"
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

var noOptions ferry.CopyOptions

// A Pair is an owner of memory, and an initiator that is connected to it.
type Pair struct {
	Ctx              context.Context
	Owner, Initiator *ferry.Agent
	Peer             *ferry.Peer // the owner, as the initiator sees it

	t        testing.TB
	harness  Harness
	launcher *Launcher
}

// NewAgent returns an agent that is closed when the test ends.
func NewAgent(t testing.TB, name string, config ferry.Config) *ferry.Agent {
	return Closing(t, Must(ferry.NewAgent(name, config)))
}

// NewPair returns two agents of the harness.
func (h Harness) NewPair(t testing.TB) *Pair {
	owner := NewAgent(t, "owner", h.Config())
	initiator := owner
	if !h.Self {
		initiator = NewAgent(t, "initiator", h.Config())
	}
	p := Connect(t, initiator, owner.Ticket())
	p.Owner, p.harness = owner, h
	return p
}

// Connect returns a pair with no Owner, since that may be another process.
func Connect(t testing.TB, initiator *ferry.Agent, target string) *Pair {
	ctx := Context(t)
	return &Pair{Ctx: ctx, Initiator: initiator, Peer: Must(initiator.Connect(ctx, target)), t: t}
}

// rounds returns how many of n to make, of something that the suite does in full on other paths.
func (p *Pair) rounds(n int) int {
	if p.harness.Emulated {
		return n / 4
	}
	return n
}

// Reversed returns the pair with the roles swapped.
func (p *Pair) Reversed() *Pair {
	q := *p
	q.Owner, q.Initiator, q.Peer = p.Initiator, p.Owner, p.Owner.Peers()[0]
	return &q
}

// Share shares a list of the owner's for reading and writing, and opens it at the initiator.
func (p *Pair) Share(l ferry.List) (*ferry.Share, *ferry.Region) {
	share := Must(p.Owner.Share(l, ferry.ShareOptions{Access: ferry.Read | ferry.Write, Mappable: p.harness.Mappable}))
	return share, Must(p.Peer.Open(p.Ctx, share.Name()))
}

// Remote registers memory with the owner, and returns the initiator's region for it.
func (p *Pair) Remote(memory []byte) *ferry.Region {
	_, region := p.Share(Must(p.Owner.Register(memory)).All())
	return region
}

// Local registers memory with the initiator.
func (p *Pair) Local(memory []byte) *ferry.Region { return Must(p.Initiator.Register(memory)) }

// Copy has the initiator copy.
func (p *Pair) Copy(dst, src ferry.List) error { return p.Initiator.Copy(p.Ctx, dst, src, noOptions) }

// Start has the initiator start a copy, with a notification unless that is empty.
func (p *Pair) Start(dst, src ferry.List, notification string) *ferry.Request {
	var options ferry.CopyOptions
	if notification != "" {
		options.Notify = []byte(notification)
	}
	request := Must(p.Initiator.Prepare(dst, src))
	Check(p.t, request.Start(p.Ctx, options))
	return request
}

// Drain returns once whatever is left of the initiator's failed copies has arrived.
func (p *Pair) Drain() {
	p.t.Helper()
	// A write waits for abandoned writes, and a read of several chunks follows late replies on every lane.
	const size = 4 << 20
	page := func(r *ferry.Region) ferry.List { return r.Strided(0, 64<<10, 0, size>>16) }
	remote, local := p.Remote(make([]byte, 64<<10)), p.Local(make([]byte, 64<<10))
	Check(p.t, p.Copy(remote.Range(0, 1), local.Range(0, 1)))
	Check(p.t, p.Copy(page(local), page(remote)))
}

// WantNotification waits for the owner's next notification.
func (p *Pair) WantNotification(want string) {
	p.t.Helper()
	if got := Must(p.Owner.NextNotification(p.Ctx)); string(got.Data) != want {
		p.t.Fatalf("got notification %.40q, want %.40q", got.Data, want)
	}
}

// WantNoNotification checks that the owner has none queued.
func (p *Pair) WantNoNotification() {
	p.t.Helper()
	if got, err := p.Owner.NextNotification(Cancelled()); err == nil {
		p.t.Fatalf("got notification %.40q, want none", got.Data)
	}
}

// WantEvent waits for an agent's next event.
func WantEvent(t testing.TB, agent *ferry.Agent, kind ferry.EventKind, peer string) ferry.Event {
	t.Helper()
	event := Must(agent.NextEvent(Context(t)))
	if event.Kind != kind || event.Peer.Name() != peer {
		t.Fatalf("got %+v of peer %q, want kind %d of peer %q", event, event.Peer.Name(), kind, peer)
	}
	return event
}

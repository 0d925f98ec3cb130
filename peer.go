package ferry

import (
	"context"
	"fmt"

	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/engine"
)

// A Peer is one instance of another agent: a restarted process is a new peer, and handles to the earlier
// instance fail. There is one *Peer for each instance, whether it comes from [Agent.Connect], [Agent.Peers] or a
// notification.
//
// If a connection breaks or falls silent, it is made again, and the transfers that were under way go on.
//
// A peer that is silent for [Config.PeerTimeout] is lost: its transfers fail with [ErrPeerLost], and so do new
// ones. If the same instance is heard again, it comes back by itself, and its regions and requests work
// as before. After [Peer.Close] on either side it does not.
type Peer struct {
	impl *engine.Peer
	peerHook
}

type peerHook = hook.To[*engine.Peer]

func peerOf(impl *engine.Peer) *Peer {
	return impl.PublicHandle(func(impl *engine.Peer) any { return &Peer{impl, hook.New(impl)} }).(*Peer)
}

// Connect returns the peer at target: a ticket, a name in [Config.Directory] or, with [Config.Secret] or
// [Config.TLS], a host:port. It waits for a name until a live agent has it, or ctx ends.
//
// A bad or stale credential is [ErrDenied], and an agent that does not answer, or that no transport
// reaches, is [ErrPeerLost]. An agent may connect to itself. ctx governs only the call.
func (a *Agent) Connect(ctx context.Context, target string) (*Peer, error) {
	impl, err := a.impl.Connect(ctx, target)
	if err != nil {
		return nil, fmt.Errorf("ferry: %w", err)
	}
	return peerOf(impl), nil
}

// Peers returns the live peers, whichever side connected, in order of name.
func (a *Agent) Peers() []*Peer {
	var peers []*Peer
	for _, impl := range a.impl.Peers() {
		peers = append(peers, peerOf(impl))
	}
	return peers
}

// Name returns the name that the other agent gave itself.
func (p *Peer) Name() string { return p.impl.Name() }

// Path returns the transport that moves bytes to the peer, as in [Stats]. An agent's path to itself is "local".
func (p *Peer) Path() string { return p.impl.Path() }

// Encrypted reports whether the bytes that go to the peer are encrypted, which only those on TCP can be.
// See [Config.Encryption].
func (p *Peer) Encrypted() bool { return p.impl.Encrypted() }

// Fallback returns why each transport that the connecting agent preferred to Path is not in use. It is
// nil if Path was its first choice.
func (p *Peer) Fallback() error { return p.impl.Fallback() }

// Open returns a region that holds the share's pieces, end to end.
//
// It never waits for a share to appear: an unknown, closed or expired one is [ErrNotFound]. Once the
// share ends, copies with the region give [ErrRevoked], even if the name is shared again.
func (p *Peer) Open(ctx context.Context, share string) (*Region, error) {
	impl, err := p.impl.Open(ctx, share)
	if err != nil {
		return nil, failed(err, "open share %.64q of peer %q", share, p.Name())
	}
	return &Region{impl}, nil
}

// Done is closed when the peer is lost or closed. A peer that has come back has a new channel.
func (p *Peer) Done() <-chan struct{} { return p.impl.Done() }

// Err returns why Done is closed, as an [ErrPeerLost] or an [ErrClosed]. It is nil until then, and
// again once the peer has come back.
func (p *Peer) Err() error {
	if err := p.impl.Err(); err != nil {
		return failed(err, "peer %q", p.Name())
	}
	return nil
}

// Close disconnects. Afterwards the peer's handles give [ErrClosed], the other agent's give
// [ErrPeerLost], and either may Connect again. A group has connections of its own, which this leaves alone.
func (p *Peer) Close() error {
	p.impl.Close()
	return nil
}

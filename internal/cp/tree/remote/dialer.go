package remote

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/engine"
)

const (
	// greetTimeout is how long an agent has to show that it serves files.
	greetTimeout = 10 * time.Second
	// grace is how long a call goes on after its context, so that the server can clean up before we leave.
	grace = time.Second
)

// A Dialer reaches servers through one agent, and hands each reply to the call that waits for it.
type Dialer struct {
	agent  *ferry.Agent
	lastID atomic.Uint64
	calls  sync.Map // from a call to the channel for its reply
}

type call struct {
	server *engine.Peer
	id     uint64
}

// NewDialer takes over the agent's channel for files, until the agent is closed.
func NewDialer(agent *ferry.Agent) *Dialer {
	d, inner := &Dialer{agent: agent}, hook.Follow[*engine.Agent](agent)
	inner.OpenChannel(channel)
	go func() {
		for {
			notification, err := inner.NextNotification(context.Background(), channel)
			if err != nil {
				return
			}
			reply, err := decode(notification.Data)
			if err != nil {
				reply.Err = err
			}
			if waiting, ok := d.calls.LoadAndDelete(call{notification.From, reply.ID}); ok {
				waiting.(chan *message) <- reply
			}
		}
	}()
	return d
}

// Greet returns the tree that a peer of the agent serves.
func (d *Dialer) Greet(ctx context.Context, peer *ferry.Peer) (*Tree, error) {
	t := &Tree{dialer: d, peer: peer}
	ctx, cancel := context.WithTimeoutCause(ctx, greetTimeout, fmt.Errorf("agent %q does not serve files", peer.Name()))
	defer cancel()
	reply, err := t.call(ctx, message{Op: opGreet})
	if err != nil {
		return nil, err
	}
	t.SameKernel, t.SameNetwork = reply.Kernel == tree.Kernel(), reply.Host == mapref.Network()
	t.maxOpen = int(reply.MaxOpen)
	return t, nil
}

// call makes one exchange with the server.
func (t *Tree) call(ctx context.Context, request message) (*message, error) {
	delayed, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })()

	request.ID = t.dialer.lastID.Add(1)
	server, replies := hook.Follow[*engine.Peer](t.peer), make(chan *message, 1)
	t.dialer.calls.Store(call{server, request.ID}, replies)
	defer t.dialer.calls.Delete(call{server, request.ID})

	start := time.Now()
	if err := server.Notify(delayed, channel, request.encode()); err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	select {
	case reply := <-replies:
		if took, least := time.Since(start), t.RoundTrip(); least == 0 || took < least {
			t.roundTrip.Store(int64(took))
		}
		return reply, reply.Err
	case <-t.peer.Done():
		return nil, cmp.Or(t.peer.Err(), ferry.ErrPeerLost) // it may be back already
	case <-delayed.Done():
		return nil, context.Cause(ctx)
	}
}

package engine

import (
	"context"
	"errors"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// lingerDelay bounds how long a lane goes unwatched after a poller has left it awake.
const lingerDelay = time.Millisecond

// ErrStuck is for a tenant whose frames have got no further on MaxBreaks links.
var ErrStuck = errs.Permanent(errors.New("it keeps breaking before anything more has arrived"))

// A Handler runs a protocol of its own on a peer's first lane, in frames of wire.OpMail. The engine still
// connects, watches and drives the lane. It cannot tell what a tenant's frames did, so the tenant must make up for
// those that are lost with a link. A peer that has one does not come back once it is lost.
//
// MoveIn is called for each link, while no lane is driven. Only the lane's driver calls the methods between that and
// MoveOut, and none may block.
type Handler interface {
	Connected(*Endpoint)
	// Receive takes the head of a frame. ReceiveBody is then called until it has read size bytes.
	Receive(h wire.Header, rest []byte, size int) error
	ReceiveBody(left int) (int, error)
	// HasOutput reports whether Transmit has a frame to send, and Pressed whether that is one which
	// should not wait for a poller's next turn.
	HasOutput() bool
	Urgent() bool
	Transmit()
	// Streaming reports whether more frames are due soon enough to poll for.
	Streaming() bool
	Disconnected(cause error)
}

// Expected is what an agent is told of a run that has yet to connect.
type Expected struct {
	Handler   Handler
	Addresses []string
}

// Expect gives each of the runs its tenant for the first session with it. It comes before they connect.
func (a *Agent) Expect(runs map[wire.InstanceID]Expected) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.expected = runs
}

// ConnectInstance is Connect to some addresses, where only the given run will do. It reaches the agent itself even if
// that has no secret.
func (a *Agent) ConnectInstance(ctx context.Context, addresses []string, run wire.InstanceID) (*Peer, error) {
	return a.connect(ctx, a.conns.TargetOf(run, addresses))
}

// A Endpoint is a lane, as its tenant sees it.
type Endpoint lane

// These are for the driver, inside the tenant's methods.

// Transport returns the lane to read a body from.
func (n *Endpoint) Transport() transport.Lane { return n.transport }

// HasRoom reports whether Send can take a body of the given size. If not, Transmit is called when it can.
func (n *Endpoint) HasRoom(size int) bool { return (*lane)(n).hasRoom(size) }

// NewHead starts the head of a frame.
func (n *Endpoint) NewHead(h wire.Header) []byte { return (*lane)(n).newHead(h) }

// Send sends a frame, and keeps none of its memory. If that faults, the peer is lost.
func (n *Endpoint) Send(head []byte, body [][]byte, size int) error {
	return (*lane)(n).sendOrEnd(head, body, size)
}

// Break loses the peer, for a frame that has faulted before Send, or for ErrStuck.
func (n *Endpoint) Break(cause error) { (*lane)(n).end(cause) }

// Woke tells the driver that a parked goroutine has been woken.
func (n *Endpoint) Woke() { n.woke = true }

// The rest are for anyone.

// Peer returns the one at the other end.
func (n *Endpoint) Peer() *Peer { return n.peer }

// Attributes returns those of the link.
func (n *Endpoint) Attributes() *transport.Attributes { return &n.link.Attributes }

// Device returns the card of a line that has a Rail.
func (n *Endpoint) Device() nic.Device { return n.peer.agent.regTable.NIC(n.queue.Rail().Here) }

// Wake has the background look at the lane. It does not block.
func (n *Endpoint) Wake() { (*lane)(n).wake() }

// Flush sends what is due, and leaves the lane to the background.
func (n *Endpoint) Flush() { (*lane)(n).flush() }

// Poll takes one step, if the lane is free, and leaves it awake. The background looks at it again after a
// Visit, or else after lingerDelay.
//
// It sends before it receives. So what is merely owed in return, such as an acknowledgement, can leave in
// the caller's next frame.
//
// Where a look at the lane is no system call, it takes that many looks for a frame.
func (n *Endpoint) Poll(looks int) (progressed, woke bool) {
	l := (*lane)(n)
	if !n.TryAcquire() {
		return false, false
	}
	l.woke = false
	l.transport.Awake()
	sent, received := l.transmit(), l.receive()
	if lookout, ok := l.transport.(transport.BusyPoller); ok && looks > 1 && !sent && !received && !l.ended && lookout.Await(looks) {
		received = true
		l.receiveFrame()
	}
	if received && l.handler.Urgent() {
		l.transmit()
	}
	woke = l.woke
	l.linger()
	return sent || received, woke
}

// receiveFrame is receive for a frame that has only just come. Another is unlikely to be behind it, and a look
// for one can cost a cache miss.
func (l *lane) receiveFrame() {
	_, err := l.receiveHead()
	if err == nil && l.body.left > 0 {
		_, err = l.receiveBody()
	}
	if err != nil {
		l.end(err)
	}
	if !l.heard.Load() {
		l.heard.Store(true)
	}
}

// TryAcquire makes the caller the driver until Return, if the lane is free. It does not block.
func (n *Endpoint) TryAcquire() bool {
	if n.state.Load() != 0 || !n.state.CompareAndSwap(0, taken) {
		return false
	}
	if n.ended {
		n.Release()
		return false
	}
	return true
}

// Release must be followed by Poll, Push or Visit, which hand over what was sent.
func (n *Endpoint) Release() { (*lane)(n).drop() }

// Push sends what is due, for a caller that will poll soon. It leaves the lane as Poll does.
func (n *Endpoint) Push() {
	if l := (*lane)(n); l.takeOrMark() {
		l.mayClaim = false // the background's next turn makes up for it
		if !l.ended {
			l.transport.Awake()
			l.transmit()
		}
		l.linger()
	}
}

// linger gives the lane up without putting it to sleep. The timer is checked last, so that one which has
// fired in vain meanwhile is set again.
func (l *lane) linger() {
	l.drop()
	if !l.idleTimerArmed.Load() && l.idleTimerArmed.CompareAndSwap(false, true) {
		l.idleTimer.Reset(lingerDelay)
	}
}

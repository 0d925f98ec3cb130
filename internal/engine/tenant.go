package engine

import (
	"context"
	"errors"
	"time"

	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// lingerDelay bounds how long a lane goes unwatched after a poller has left it awake.
const lingerDelay = time.Millisecond

// ErrStuck is for a tenant whose frames have got no further on MaxBreaks links.
var ErrStuck = errors.New("it keeps breaking before anything more has arrived")

// A Tenant runs a protocol of its own on a peer's first lane, in frames of wire.OpMail. The engine still
// connects, watches and drives the lane. It cannot tell what a tenant's frames did, so the tenant must make up for
// those that are lost with a link. A peer that has one does not come back once it is lost.
//
// MoveIn is called for each link, while no lane is driven. Only the lane's driver calls the methods between that and
// MoveOut, and none may block.
type Tenant interface {
	MoveIn(*Line)
	// Receive takes the head of a frame. ReceiveBody is then called until it has read size bytes.
	Receive(h wire.Header, rest []byte, size int) error
	ReceiveBody(left int) (int, error)
	// HasOutput reports whether Transmit has a frame to send, and Pressed whether that is one which
	// should not wait for a poller's next turn.
	HasOutput() bool
	Pressed() bool
	Transmit()
	// Streaming reports whether more frames are due soon enough to poll for.
	Streaming() bool
	MoveOut(cause error)
}

// Expected is what an agent is told of a run that has yet to connect.
type Expected struct {
	Tenant    Tenant
	Addresses []string
}

// Expect gives each of the runs its tenant for the first session with it. It comes before they connect.
func (a *Agent) Expect(runs map[wire.RunID]Expected) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.tenants = runs
}

// ConnectRun is Connect to some addresses, where only the given run will do. It reaches the agent itself even if
// that has no secret.
func (a *Agent) ConnectRun(ctx context.Context, addresses []string, run wire.RunID) (*Peer, error) {
	return a.connect(ctx, a.targetOf(run, addresses))
}

func (a *Agent) targetOf(run wire.RunID, addresses []string) *target {
	credential, _ := a.ownCredential()
	if run == a.self.Run {
		credential = handshake.Credential{Kind: handshake.Ticket, Key: a.ticket.Key[:]}
	}
	return &target{addresses: addresses, credential: credential, run: &run}
}

// A Line is a lane, as its tenant sees it.
type Line lane

// These are for the driver, inside the tenant's methods.

// Port returns the lane to read a body from.
func (n *Line) Port() transport.Lane { return n.port }

// HasRoom reports whether Send can take a body of the given size. If not, Transmit is called when it can.
func (n *Line) HasRoom(size int) bool { return (*lane)(n).hasRoom(size) }

// NewHead starts the head of a frame.
func (n *Line) NewHead(h wire.Header) []byte { return (*lane)(n).newHead(h) }

// Send sends a frame, and keeps none of its memory. If that faults, the peer is lost.
func (n *Line) Send(head []byte, body [][]byte, size int) error {
	return (*lane)(n).sendOrEnd(head, body, size)
}

// Break loses the peer, for a frame that has faulted before Send, or for ErrStuck.
func (n *Line) Break(cause error) { (*lane)(n).end(cause) }

// Woke tells the driver that a parked goroutine has been woken.
func (n *Line) Woke() { n.woke = true }

// The rest are for anyone.

// Peer returns the one at the other end.
func (n *Line) Peer() *Peer { return n.peer }

// Traits returns those of the link.
func (n *Line) Traits() *transport.Traits { return &n.link.Traits }

// Device returns the card of a line that has a Rail.
func (n *Line) Device() nic.Device { return n.peer.agent.rails[n.carrier.Rail().Here] }

// Kick has the background look at the lane. It does not block.
func (n *Line) Kick() { (*lane)(n).kick() }

// Visit sends what is due, and leaves the lane to the background.
func (n *Line) Visit() { (*lane)(n).visit() }

// Poll takes one step, if the lane is free, and leaves it awake. The background looks at it again after a
// Visit, or else after lingerDelay.
//
// It sends before it receives. So what is merely owed in return, such as an acknowledgement, can leave in
// the caller's next frame.
//
// Where a look at the lane is no system call, it takes that many looks for a frame.
func (n *Line) Poll(looks int) (progressed, woke bool) {
	l := (*lane)(n)
	if !n.Borrow() {
		return false, false
	}
	l.woke = false
	l.port.Awake()
	sent, received := l.transmit(), l.receive()
	if lookout, ok := l.port.(transport.Lookout); ok && looks > 1 && !sent && !received && !l.ended && lookout.Await(looks) {
		received = true
		l.receiveFrame()
	}
	if received && l.tenant.Pressed() {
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

// Borrow makes the caller the driver until Return, if the lane is free. It does not block.
func (n *Line) Borrow() bool {
	if n.state.Load() != 0 || !n.state.CompareAndSwap(0, driven) {
		return false
	}
	if n.ended {
		n.Return()
		return false
	}
	return true
}

// Return must be followed by Poll, Push or Visit, which hand over what was sent.
func (n *Line) Return() { (*lane)(n).drop() }

// Push sends what is due, for a caller that will poll soon. It leaves the lane as Poll does.
func (n *Line) Push() {
	if l := (*lane)(n); l.takeOrPoke() {
		l.mayClaim = false // the background's next turn makes up for it
		if !l.ended {
			l.port.Awake()
			l.transmit()
		}
		l.linger()
	}
}

// linger gives the lane up without putting it to sleep. The timer is checked last, so that one which has
// fired in vain meanwhile is set again.
func (l *lane) linger() {
	l.drop()
	if !l.standbyArmed.Load() && l.standbyArmed.CompareAndSwap(false, true) {
		l.standby.Reset(lingerDelay)
	}
}

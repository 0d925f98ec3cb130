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

// ErrStuck is for a handler whose frames have got no further on MaxBreaks links.
var ErrStuck = errs.Permanent(errors.New("it keeps breaking before anything more has arrived"))

// A Handler runs a protocol of its own on a peer's first lane, in frames of wire.OpMessage, as one for active messages
// does in UCX. The engine still connects, watches and polls the lane. It cannot tell what a handler's frames did, so
// the handler must make up for those that are lost with a link. A peer that has one does not come back once it is lost.
//
// Connected is called for each link, while no lane has a poller. Only the lane's poller calls the methods between that
// and Disconnected, and none may block.
type Handler interface {
	Connected(*Endpoint)
	// Receive takes the head of a frame. ReceiveBody is then called until it has read size bytes.
	Receive(h wire.Header, rest []byte, size int) error
	ReceiveBody(left int) (int, error)
	// HasOutput reports whether Transmit has a frame to send, and Urgent whether that is one which
	// should not wait for the next Poll.
	HasOutput() bool
	Urgent() bool
	Transmit()
	// Streaming reports whether more frames are due soon enough to poll for.
	Streaming() bool
	Disconnected(cause error)
}

// A ZeroCopySend is a handler's memory while a NIC has it. Only the lane's poller calls its methods.
type ZeroCopySend interface {
	// Cancelled reports whether someone is waiting to have the memory back.
	Cancelled() bool
	// Complete says that nothing touches it any more.
	Complete()
}

// Expected is what an agent is told of an instance that has yet to connect.
type Expected struct {
	Handler   Handler
	Addresses []string
}

// Expect gives each of the instances its handler for the first session with it. It comes before they connect.
func (a *Agent) Expect(instances map[wire.InstanceID]Expected) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.expected = instances
	a.regTable.UseEveryNIC()
}

// ConnectInstance is Connect to some addresses, where only the given instance will do. It reaches the agent itself even if
// that has no secret.
func (a *Agent) ConnectInstance(ctx context.Context, addresses []string, instance wire.InstanceID) (*Peer, error) {
	return a.connect(ctx, a.conns.TargetOf(instance, addresses))
}

// An Endpoint is a lane, as its handler sees it.
type Endpoint struct{ lane *lane }

// These are for the poller, inside the handler's methods.

// Transport returns the lane to read a body from.
func (e *Endpoint) Transport() transport.Lane { return e.lane.transport }

// HasRoom reports whether Send can take a body of the given size. If not, Transmit is called when it can.
func (e *Endpoint) HasRoom(size int) bool { return e.lane.out.hasRoom(size) }

// NewHead starts the head of a frame.
func (e *Endpoint) NewHead(h wire.Header) []byte { return e.lane.out.newHead(h) }

// Send sends a frame, and keeps none of its memory. If that faults, the peer is lost.
func (e *Endpoint) Send(head []byte, body [][]byte, size int) error {
	return e.lane.out.sendOrEnd(head, body, size)
}

// SendZeroCopy is Send for a body that is registered, with the local key of each piece. If it returns false, the NIC
// cannot take that just now, and nothing has been sent.
func (e *Endpoint) SendZeroCopy(head []byte, body [][]byte, size int, locals []uint32, send ZeroCopySend) bool {
	return e.lane.rma.sendZeroCopy(head, body, size, locals, send)
}

// Break loses the peer, for a frame that has faulted before Send, or for ErrStuck.
func (e *Endpoint) Break(cause error) { e.lane.end(cause) }

// Woke tells the poller that a parked goroutine has been woken.
func (e *Endpoint) Woke() { e.lane.woke = true }

// The rest are for anyone.

// Peer returns the one at the other end.
func (e *Endpoint) Peer() *Peer { return e.lane.peer }

// Attributes returns those of the link.
func (e *Endpoint) Attributes() *transport.Attributes { return &e.lane.link.Attributes }

// Rail returns the NICs of a lane that can send zero-copy, or nil.
func (e *Endpoint) Rail() *nic.Rail {
	if e.lane.rma.queue == nil {
		return nil
	}
	return e.lane.rma.queue.Rail()
}

// Device returns the local NIC of an endpoint that has a Rail.
func (e *Endpoint) Device() nic.Device { return e.lane.peer.agent.regTable.NIC(e.Rail().Here) }

// Wake has the background look at the lane. It does not block.
func (e *Endpoint) Wake() { e.lane.wake() }

// Flush sends what is due, and leaves the lane to the background.
func (e *Endpoint) Flush() { e.lane.flush() }

// Poll takes one step, if the lane is free, and leaves it awake. The background looks at it again after a
// Flush, or else after lingerDelay.
//
// It sends before it receives. So what is merely owed in return, such as an acknowledgement, can leave in
// the caller's next frame.
//
// Where a look at the lane is no system call, it takes that many looks for a frame.
func (e *Endpoint) Poll(looks int) (progressed, woke bool) {
	l := e.lane
	if !e.TryAcquire() {
		return false, false
	}
	l.woke = false
	l.transport.Awake()
	sent, received := l.out.transmit(), l.in.receive()
	if l.busyPoller != nil && looks > 1 && !sent && !received && !l.ended && l.in.body.left == 0 && l.busyPoller.Await(looks) {
		received = true
		l.in.receiveFrame()
	}
	if received && l.handler.Urgent() {
		l.out.transmit()
	}
	woke = l.woke
	e.Linger()
	return sent || received, woke
}

// TryAcquire makes the caller the poller until Release, if the lane is free. It does not block.
func (e *Endpoint) TryAcquire() bool {
	l := e.lane
	if !l.acquire() {
		return false
	}
	if l.ended {
		l.drop()
		return false
	}
	return true
}

// TryAcquireIdle is TryAcquire for a caller that will take a frame from the transport itself. It fails if the lane has
// something to send, or is in the middle of a frame.
func (e *Endpoint) TryAcquireIdle() bool {
	if !e.TryAcquire() {
		return false
	}
	if l := e.lane; l.in.body.left > 0 || l.out.hasOutput() {
		e.Release()
		return false
	}
	return true
}

// Heard tells the watchdog of such a frame.
func (e *Endpoint) Heard() {
	if l := e.lane; !l.heard.Load() {
		l.heard.Store(true)
	}
}

// Release must be followed by Poll, Push or Flush, if something that was sent needs a flush. A wake-up that has come
// meanwhile is left to the background, since a transport does not repeat it.
func (e *Endpoint) Release() {
	if e.lane.drop() {
		e.Watch()
	}
}

// Push sends what is due, for a caller that will poll soon. It leaves the lane as Poll does.
func (e *Endpoint) Push() {
	if l := e.lane; l.takeOrMark() {
		l.out.mayClaim = false // the background's next step makes up for it
		if !l.ended {
			l.transport.Awake()
			l.out.transmit()
		}
		e.Linger()
	}
}

// Linger is Release for a poller that has nothing to hand over. It leaves the lane as Poll does. The timer is checked
// last, so that one which has fired in vain meanwhile is set again.
func (e *Endpoint) Linger() {
	e.lane.drop()
	e.Watch()
}

// Watch has the background look at the lane within lingerDelay.
func (e *Endpoint) Watch() {
	if l := e.lane; !l.idleTimerArmed.Load() && l.idleTimerArmed.CompareAndSwap(false, true) {
		l.idleTimer.Reset(lingerDelay)
	}
}

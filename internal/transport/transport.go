// Package transport is the contract between the engine and the transports that move its frames.
//
// A transport knows nothing of regions, shares or requests. It moves frames along lanes, and may touch
// the user's memory only for the length of one call that never waits. That single rule is what keeps
// the engine's guarantees true on every transport.
package transport

import (
	"context"
	"errors"
	"net"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
)

// A Transport makes links between two agents that have already admitted each other. It is a [Streamer] or a [Connector],
// unless it is a [Screener] that always refuses.
type Transport interface {
	// Name is the same on both agents, and is the path that users see.
	Name() string
}

// A Streamer makes each lane out of one admitted TCP connection, and so cannot fail. A link starts as the connection that
// has set it up, and package conn adds the others on demand.
type Streamer interface {
	Transport
	// MaxLanes returns how many this end can keep busy, on interfaces of so many megabits a second, or zero if that is not known.
	MaxLanes(megabits int) int
	// Link takes over the first connection, and Lane a later one.
	Link(net.Conn) *Link
	Lane(net.Conn) Lane
}

// A Screener is a transport that can tell at once that it will not work, which saves the round trips of trying.
type Screener interface {
	// Screen returns the reason, or nil if the transport may work. The peer's Unix sockets are out of reach unless nearby is set.
	Screen(dir socketdir.Dir, nearby bool) error
}

// A Connector makes a link by its own means.
type Connector interface {
	Transport
	// Listen prepares the acceptor's end of one link.
	Listen(Setup) (Listener, error)
	// Dial makes the dialer's end, while the acceptor is in Accept. An error means that the next
	// transport is tried, so Dial must find out by trying whether this one works.
	Dial(ctx context.Context, setup Setup, address string) (*Link, error)
}

// ErrUnreachable marks a Dial that failed only because the network did not carry it. A link on another transport is then
// replaced once this one works.
var ErrUnreachable = errors.New("the peer cannot be reached")

// A Listener is the acceptor's end of one link that is being set up.
type Listener interface {
	// Address is passed to Dial.
	Address() string
	// Accept fails with the context's error only if it has no reason of its own.
	Accept(context.Context) (*Link, error)
	Close()
}

// Setup is what package conn offers a Connector while it makes one link. Every connection that it
// returns or authenticates is proved to come from the same peer.
type Setup interface {
	// DialStream opens a connection to the acceptor's port, and AcceptStream receives it.
	DialStream(context.Context) (net.Conn, error)
	AcceptStream(context.Context) (net.Conn, error)
	// Authenticate checks a connection that the transport made itself. Both ends call it. It closes
	// the connection if it fails.
	Authenticate(context.Context, net.Conn) error
	// SocketDir is where a Unix socket can be reached from other containers, or is empty.
	SocketDir() socketdir.Dir
	// WantsBulkLanes reports whether this agent has a use for bulk lanes.
	WantsBulkLanes() bool
	// HasFallback tells a dialer that another transport follows, for which it must leave time.
	HasFallback() bool
}

// A Link is the lanes between two agents. The first is for messages and small transfers. Large
// transfers are striped over the others, the bulk lanes, or share the first if it is alone.
type Link struct {
	Lanes []Lane
	// RMAQueues has one for each lane, or none if no NIC can reach the agents' memory.
	RMAQueues []RMAQueue
	// Pairs adds lanes between NICs. It is nil if the link has no use for more.
	Pairs Pairer
	// Grower adds lanes, up to MaxLanes. It is nil if the link cannot grow.
	Grower Grower
	Attributes
}

// A Grower adds bulk lanes to a live link. One end dials them, and the other accepts. A lane that fails before both ends have
// it leaves the link as it was.
type Grower interface {
	// Dials reports whether this end may call Dial. If not, it must call Accept before it uses the first lane.
	Dials() bool
	// Dial makes one more lane. Many calls may run at once. The context must end with the link, and no sooner.
	Dial(context.Context) (Lane, error)
	// Accept passes each lane that the other end dials to take, which may still be called after stop. A lane that has failed
	// when the dialer may already be using it goes to discard, which must close it.
	Accept(take, discard func(Lane)) (stop func())
}

// Close closes every lane.
func (l *Link) Close() {
	for _, lane := range l.Lanes {
		lane.Close()
	}
}

// Attributes tell the engine how to use a link.
type Attributes struct {
	Path string
	// Encrypted says that every lane is under TLS.
	Encrypted bool
	// A transfer of up to SmallChunk bytes is small, and does not wait for others. Chunks have up to Chunk bytes, which is
	// at most wire.MaxBody.
	SmallChunk, Chunk int
	// MaxInFlight is the bytes of large transfers to keep in flight on each lane.
	MaxInFlight int
	// ContendedInFlight, if it is not zero, takes its place while other work shares the cores. The two sides then run in
	// turns, and each needs enough to last one.
	ContendedInFlight int
	// GrowsWindow says that the round trip may be long, so that the engine should measure it and keep more in flight if need be.
	GrowsWindow bool
	// MaxLanes is how many lanes the link may grow to, or zero if it keeps those that it starts with.
	MaxLanes int
	// StripeAbove is the size up to which a large transfer stays on the first lane, since waking others would cost it more
	// than they add.
	StripeAbove int
	// Resumable says that the link can break while the peer lives, so that it is worth a redial.
	Resumable bool
	// Multirail says that the lanes are [Routed], and may be on several pairs of interfaces.
	Multirail bool
	// SolicitedWakeups says that the lanes can sleep through frames that are not urgent.
	SolicitedWakeups bool
	// RMA says that frames are the slower way, and that each lane should have an [RMAQueue].
	RMA bool
}

// A Frame is a head for the engine to read, and a body to be put in place.
type Frame struct {
	Head []byte
	Body [][]byte // Send may shorten these pieces in place
	Size int      // of the body
	// Urgent says that the receiver cannot be expecting the frame, so it must be woken.
	Urgent bool
	// Stepwise allows the receiver to begin on the body before Send has all of it.
	Stepwise bool
}

// ErrSpoiled is for a frame whose body faulted when some of it had left. The rest is zeros.
var ErrSpoiled = errs.Permanent(errors.New("the sender's memory faulted in the middle of a frame"))

// A Lane carries frames both ways, in order. No method waits on the peer. The engine lets one
// goroutine at a time use a lane.
type Lane interface {
	// OnReady makes the lane call wake, on a goroutine that may block, when there is something to do
	// after a Sleep. It may call it at other times too.
	OnReady(wake func())
	// Sleep asks to be woken for the next frame, or only for an urgent one, and for the room that
	// CanSend last lacked. It returns false if there is something to do already.
	Sleep(urgentOnly bool) bool
	// Awake says that the engine is polling, and needs no waking until the next Sleep.
	Awake()

	// CanSend reports whether there is room for a frame with a body of the given size.
	CanSend(size int) bool
	// Send takes a whole frame, for which CanSend found room. Once it returns, the lane no longer
	// refers to the frame's memory. If the lane has failed, Next reports it.
	//
	// It fails only with a [*memcopy.Fault]. Nothing has then been sent, unless the error is [ErrSpoiled] too.
	Send(*Frame) error
	// Flush hands over whatever Send has held back.
	Flush()

	// Next returns the head of the next frame and the size of its body, or a nil head if none has
	// come. The head is private and valid until the next call to Next or Read. An error comes only
	// after every frame that arrived before it.
	Next() (head []byte, size int, err error)
	// Read fills into, whose pieces hold size bytes, with as much of the body as has come. The whole
	// body must be read before the next call to Next. It may shorten the pieces in place.
	//
	// The lane goes on after two errors. With a [*memcopy.Fault] the bytes that it counts are lost, and
	// [ErrSpoiled] comes with the body's last.
	Read(into [][]byte, size int, mode memcopy.Mode) (int, error)

	// Trim gives back the buffers of an idle lane.
	Trim()
	// Close waits for calls to wake, so it must not be called from one.
	Close()
}

// A Revoker is a lane on which a flag overtakes the frames. Anyone may call its methods until Close.
type Revoker interface {
	// Revoke says that the frames which are on their way must not take effect.
	Revoke()
	// Revoked reports whether the other end has called Revoke.
	Revoked() bool
}

// An Aborter is a lane that would go on sending after Close.
type Aborter interface {
	// Abort makes the Close that follows drop what has not been sent.
	Abort()
}

// A Peeker is a lane whose bodies lie whole in memory unless they are Stepwise, so that they can be used without a copy.
type Peeker interface {
	// Peek returns the rest of the body, which the peer may yet change. It is valid until Discard, which
	// takes the place of Read.
	Peek() []byte
	Discard()
}

// A BusyPoller is a lane that can be polled with one load from memory.
type BusyPoller interface {
	// Await polls up to so many times for a frame, and reports whether Next has one.
	Await(polls int) bool
}

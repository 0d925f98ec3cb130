package tagged

import (
	"errors"
	"strings"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/queue"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// reportCredit is how much freed credit is worth a frame of its own.
const reportCredit = wire.EagerCredit / 4

// A remoteRank is the state of the messages to and from one rank, and the
// [engine.Handler] of the lane to it.
type remoteRank struct {
	matcher *Matcher
	rank    int
	// work says that there may be a frame to send. It is written under the
	// matcher's lock.
	work atomic.Bool

	// The matcher's lock guards these.
	endpoint     *engine.Endpoint
	short        transport.ShortLane // nil unless the lane is one, and cannot be replaced
	expectsShort bool                // the latest frame was a short message
	lost         error

	control            []wire.Message // pending control frames, which go first
	controlSent        int            // how many of them have been sent
	sends              [wire.Classes]queue.Of[*Op]
	streams            queue.Of[*Op] // rendezvous sends with bytes that are cleared to go
	unacked            queue.Of[*Op]
	rendezvousSends    map[uint32]*Op
	lastID             uint32
	sent               wire.Counts // what the other rank's counts will be, once it has handled everything
	received           wire.Counts
	unexpectedRTS      map[uint32]*message // each RTS that is queued as unexpected
	rendezvousReceives map[uint32]*Op
	charged            [wire.Classes]uint32
	// Only the poller writes counts.Acked and reported, so it may read them
	// without the lock.
	counts, reported wire.Counts

	// Only the poller uses the rest.
	midStream bool
	transmitter
	zeroCopyState
	receiver
	resumer
}

func (r *remoteRank) Connected(endpoint *engine.Endpoint) {
	m := r.matcher
	m.mu.Lock()
	defer m.unlock()
	if r.endpoint == nil {
		r.rendezvousSends, r.rendezvousReceives, r.unexpectedRTS = make(map[uint32]*Op), make(map[uint32]*Op), make(map[uint32]*message)
		r.resumable = endpoint.Attributes().Resumable
		if !r.resumable {
			r.short, _ = endpoint.Transport().(transport.ShortLane)
		}
	} else {
		m.awake.replace(r.endpoint, endpoint)
		r.short, r.expectsShort = nil, false
		r.beginResume()
	}
	r.endpoint = endpoint
	r.attachNIC()
	r.peeker, _ = endpoint.Transport().(transport.Peeker)
	m.changed.Broadcast()
}

func (r *remoteRank) Disconnected(cause error) {
	m := r.matcher
	m.mu.Lock()
	defer m.unlock()
	r.lost, r.control, r.controlSent = cause, nil, 0
	for _, c := range m.comms {
		c.checkLost(r)
	}
	m.changed.Broadcast()
}

func (r *remoteRank) HasOutput() bool {
	if r.isResuming() {
		return len(r.opening) > 0 || r.stage == replaying
	}
	return r.work.Load() || r.counts.Acked != r.reported.Acked
}

func (r *remoteRank) Urgent() bool    { return r.work.Load() }
func (r *remoteRank) Streaming() bool { return r.midStream && r.matcher.ranksPerCore == 1 }

// lock and unlock are for the poller.
func (r *remoteRank) lock() {
	r.matcher.mu.Lock()
	r.matcher.serviced = r
}

func (r *remoteRank) unlock() {
	if r.matcher.woke {
		r.endpoint.Woke()
	}
	r.matcher.unlock()
}

// trackStream follows each frame, in either direction.
func (r *remoteRank) trackStream(kind wire.MessageKind) {
	switch kind {
	case wire.MessageCTS, wire.MessageData:
		r.midStream = true
	case wire.MessageComplete, wire.MessageRefuse, wire.MessageWithdraw:
		r.midStream = false
	}
}

// markPending follows whatever may have queued a frame.
func (r *remoteRank) markPending() {
	if !r.work.Load() {
		r.work.Store(true)
	}
	if r != r.matcher.serviced {
		r.endpoint.Wake()
	}
}

// queueControl queues a control frame. It acknowledges only what has been
// handled so far. A sender thus learns that a group was closed after the last
// message that was delivered, and before the first that was dropped.
func (r *remoteRank) queueControl(frame wire.Message) {
	if r.endpoint == nil || r.lost != nil {
		return
	}
	frame.Acked, frame.Text = r.counts.Acked, frame.Text[:min(len(frame.Text), wire.MaxDetail)]
	r.control = append(r.control, frame)
	r.markPending()
}

func (r *remoteRank) free(class wire.Class, cost uint32) {
	r.counts.Freed[class] += cost
	if r.owesCredit(class) {
		r.markPending()
	}
}

func (r *remoteRank) owesCredit(class wire.Class) bool {
	return r.counts.Freed[class]-r.reported.Freed[class] >= reportCredit
}

// endRendezvous forgets a rendezvous message, and tells the other rank how it
// ended.
func (r *remoteRank) endRendezvous(op *Op) {
	switch err := op.result.Err; {
	case op.Kind == Send:
		delete(r.rendezvousSends, op.id)
		if err != nil {
			r.queueControl(wire.Message{Kind: wire.MessageWithdraw, ID: op.id, Text: err.Error()})
		}
	case err != nil:
		delete(r.rendezvousReceives, op.id)
		r.refuse(op.id, err)
	default:
		delete(r.rendezvousReceives, op.id)
		r.queueControl(wire.Message{Kind: wire.MessageComplete, ID: op.id})
	}
}

func (r *remoteRank) refuse(id uint32, why error) {
	frame := wire.Message{Kind: wire.MessageRefuse, ID: id, Text: why.Error()}
	if errors.Is(why, errs.ErrRange) {
		frame.Tag, frame.Text = 1, withoutKind(why, errs.ErrRange)
	}
	r.queueControl(frame)
}

// isDrained reports whether the other rank has acknowledged everything that it
// ever will.
func (r *remoteRank) isDrained() bool {
	return r.lost != nil || (len(r.control) == 0 && r.received.Acked == r.sent.Acked)
}

func withoutKind(err, kind error) string { return strings.TrimPrefix(err.Error(), kind.Error()+": ") }

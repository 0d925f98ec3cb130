package engine

import (
	"math/bits"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// Chores are what other goroutines leave for a lane's driver, as bits of one word. The first bits are
// one for each channel: credit is due on it.
const (
	controlCredit    = 1
	controlAllCredit = 1<<wire.Channels - 1
	controlPing      = 1 << wire.Channels
	controlFinish    = controlPing << 1 // a staging worker has left something in finished
	controlCancel    = controlPing << 2 // some tags are unwanted
)

// trimAfter is how long a lane must have been idle to give its buffers back.
const trimAfter = time.Second

type idleness struct {
	movedWhenLastBusy int
	lastBusy          time.Duration
	trimmed           bool
}

func (l *lane) queueControl(control uint32) {
	l.control.Or(control)
	l.wake()
}

// later has the driver call f, with room for one frame. A worker calls it once for its tag, so the
// channel is never full.
func (l *lane) later(f func()) {
	l.finished <- f
	l.queueControl(controlFinish)
}

// sendControl sends at most one frame.
func (l *lane) sendControl() {
	index, room := bits.TrailingZeros32(l.control.Load()), 0
	bit := uint32(1) << index
	if bit == controlFinish {
		room = l.link.Chunk
	}
	if !l.hasRoom(room) {
		return
	}
	l.control.And(^bit)
	switch bit {
	case controlPing:
		l.trimIfIdle()
		l.send(l.link.nextPing().Append(l.newHead(wire.Header{Op: wire.OpPing})))
	case controlCancel:
		l.sendCancel()
	case controlFinish:
		if len(l.finished) > 0 {
			l.control.Or(controlFinish) // there may be more
			(<-l.finished)()
		}
	default:
		channel := uint8(index)
		credit, flags, due := l.inbox(channel).returnCredit(&l.peer.inboxCredit[channel])
		if due {
			head := l.newHead(wire.Header{Op: wire.OpCredit, Channel: channel, Flags: flags, Arg: uint32(credit)})
			l.send(l.peer.receipts[channel].Append(head))
		}
	}
}

func (l *lane) trimIfIdle() {
	now := clock.Now()
	if l.moved != l.movedWhenLastBusy || l.body.left > 0 || l.serving != 0 {
		l.idleness = idleness{movedWhenLastBusy: l.moved, lastBusy: now}
	} else if !l.trimmed && now-l.lastBusy >= trimAfter {
		l.trimmed = true
		l.transport.Trim()
		l.frame.Head, l.source, l.body.view = nil, view.View{}, view.View{}
		l.server = server{}
	}
}

// sayGoodbye follows stop. It sends the answers that need no memory, so that a peer whose note or
// write has arrived does not take it for lost, and then tells the peer not to wait for a redial.
func (l *lane) sayGoodbye(lost bool) {
	for l.replies.count > 0 && l.transport.CanSend(0) {
		if id := l.replies.pop(); l.answers[id].size == 0 {
			l.answer(id)
		}
	}
	if l.transport.CanSend(0) {
		l.send(l.newHead(goodbye(lost)))
	}
	l.transport.Flush()
}

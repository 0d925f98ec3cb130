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
	choreGrant    = 1
	choreGrantAll = 1<<wire.Channels - 1
	chorePing     = 1 << wire.Channels
	choreFinish   = chorePing << 1 // a staging worker has left something in finished
	choreCancel   = chorePing << 2 // some tags are unwanted
)

// trimAfter is how long a lane must have been idle to give its buffers back.
const trimAfter = time.Second

type idleness struct {
	movedWhenLastBusy int
	lastBusy          time.Duration
	trimmed           bool
}

func (l *lane) assign(chores uint32) {
	l.chores.Or(chores)
	l.kick()
}

// later has the driver call f, with room for one frame. A worker calls it once for its tag, so the
// channel is never full.
func (l *lane) later(f func()) {
	l.finished <- f
	l.assign(choreFinish)
}

// doChore sends at most one frame.
func (l *lane) doChore() {
	index, room := bits.TrailingZeros32(l.chores.Load()), 0
	chore := uint32(1) << index
	if chore == choreFinish {
		room = l.link.Chunk
	}
	if !l.hasRoom(room) {
		return
	}
	l.chores.And(^chore)
	switch chore {
	case chorePing:
		l.trimIfIdle()
		l.send(l.link.nextPing().Append(l.newHead(wire.Header{Op: wire.OpPing})))
	case choreCancel:
		l.sendCancel()
	case choreFinish:
		if len(l.finished) > 0 {
			l.chores.Or(choreFinish) // there may be more
			(<-l.finished)()
		}
	default:
		channel := uint8(index)
		credit, flags, due := l.inbox(channel).grant(&l.peer.accounts[channel])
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
		l.port.Trim()
		l.frame.Head, l.source, l.body.view = nil, view.View{}, view.View{}
		l.server = server{}
	}
}

// sayGoodbye follows stop. It sends the answers that need no memory, so that a peer whose note or
// write has arrived does not take it for lost, and then tells the peer not to wait for a redial.
func (l *lane) sayGoodbye(lost bool) {
	for l.replies.count > 0 && l.port.CanSend(0) {
		if tag := l.replies.pop(); l.answers[tag].size == 0 {
			l.answer(tag)
		}
	}
	if l.port.CanSend(0) {
		l.send(l.newHead(goodbye(lost)))
	}
	l.port.Flush()
}

package engine

import (
	"math/bits"
	"time"

	"github.com/ferry-xfer/ferry/internal/clock"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// Chores are the frames that a lane sends for nobody's request. Any goroutine may assign one.
const (
	chorePing  = 1 << iota
	choreGrant // shifted left by the channel

	choreGrantAll = choreGrant * (1<<wire.Channels - 1)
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

// doChore sends at most one frame.
func (l *lane) doChore() {
	index := bits.TrailingZeros32(l.chores.Load())
	l.chores.And(^(1 << index))
	if 1<<index == chorePing {
		l.trimIfIdle()
		l.send(l.newHead(wire.Header{Op: wire.OpPing}), nil, 0)
		return
	}
	channel := uint8(index - bits.TrailingZeros32(choreGrant))
	if credit := l.inbox(channel).grant(&l.peer.accounts[channel]); credit > 0 {
		l.send(l.newHead(wire.Header{Op: wire.OpCredit, Channel: channel, Arg: uint32(credit)}), nil, 0)
	}
}

func (l *lane) trimIfIdle() {
	now := clock.Now()
	if l.moved != l.movedWhenLastBusy || l.body.left > 0 || l.serving != 0 {
		l.idleness = idleness{movedWhenLastBusy: l.moved, lastBusy: now}
	} else if !l.trimmed && now-l.lastBusy >= trimAfter {
		l.trimmed = true
		l.port.Trim()
		l.frame.Head, l.source, l.body.view = nil, view{}, view{}
		l.server = server{}
	}
}

// sayGoodbye follows stop. It sends the answers that need no memory, so that a peer whose note or
// write has arrived does not take it for lost, and then tells the peer not to wait for a redial.
func (l *lane) sayGoodbye() {
	for l.replies.count > 0 && l.port.CanSend(0) {
		if tag := l.replies.pop(); l.answers[tag].size == 0 {
			l.answer(tag)
		}
	}
	if l.port.CanSend(0) {
		l.send(l.newHead(wire.Header{Op: wire.OpGoodbye}), nil, 0)
	}
	l.port.Flush()
}

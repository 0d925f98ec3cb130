package engine

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/conn"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file keeps a write from being applied after its sender has reported the owner lost. Such a write may wait in a
// socket or a ring for as long as the owner is frozen, and by then the sender's program may have given the
// destination to someone else.
//
// Each ping has a stamp, and echoes the latest that has come. An echo proves that the peer heard this agent after the
// time of that stamp, and so will not give up before its timeout and grace have passed since. The owner applies writes only until
// then. A later one breaks the link instead, and a peer that is still there sends it again on the next.
//
// A link that cannot be replaced needs no clock, since its lanes are [transport.Revoker]s.

var errLateWrite = errors.New("a write has come so late that its sender may have given up")

// A writeDeadline is part of a link. Its stamps count from the link's beginning.
type writeDeadline struct {
	began, timeout time.Duration
	revoker        transport.Revoker // or nil

	echoed    atomic.Int64 // the latest stamp of this agent's that has come back
	received  atomic.Int64 // the latest of the peer's
	confirmed atomic.Int64 // the latest that the watchdog has counted as a sign of life, and so may be echoed
}

func (w *writeDeadline) startDeadline(made conn.Link, theirTimeout, tick time.Duration) {
	w.began = made.Began
	if w.began == 0 {
		w.began = clock.Now()
	}
	w.timeout = theirTimeout + (graceTicks-1)*tick - theirTimeout/1000 // which allows for clocks that run at different rates
	w.revoker, _ = made.Lanes[0].(transport.Revoker)
}

func (w *writeDeadline) nextPing() wire.Ping {
	return wire.Ping{Stamp: clock.Now() - w.began, Echo: time.Duration(w.confirmed.Load())}
}

func (w *writeDeadline) receivePing(rest []byte) error {
	ping, err := wire.ParsePing(rest)
	if err == nil {
		raise(&w.received, int64(ping.Stamp))
		raise(&w.echoed, int64(ping.Echo))
	}
	return err
}

func raise(word *atomic.Int64, to int64) {
	for old := word.Load(); old < to && !word.CompareAndSwap(old, to); {
		old = word.Load()
	}
}

// confirmStamp reports whether a new one has come.
func (w *writeDeadline) confirmStamp() bool {
	latest := w.received.Load()
	return w.confirmed.Swap(latest) != latest
}

func (w *writeDeadline) revoke() {
	if w.revoker != nil {
		w.revoker.Revoke()
	}
}

func (k *link) isLate() bool {
	return k.Resumable && clock.Now()-k.began-time.Duration(k.echoed.Load()) > k.timeout
}

// mayApply reports whether the peer's writes and notifications may take effect now. If not, it ends the lane.
func (l *lane) mayApply() bool {
	switch k := l.link; {
	case k.revoker != nil && k.revoker.Revoked():
		l.peer.lose(errGivenUp)
		l.end(nil)
	case k.isLate():
		l.end(errLateWrite)
	default:
		return true
	}
	return false
}

package engine

import (
	"errors"
	"sync"

	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file saves the notification of a write of several chunks its own round trip. The chunks carry a serial number,
// and the notification is sent early, right behind the last. The owner holds it until it has counted all their bytes.
//
// A peer has one such write at a time, and later notifications wait for it as they would for any other. The chunks of one
// that has failed cannot arrive after those of the next, because of the write fence.

var errWithdrawn = errors.New("the notification's write has been given up")

// serialFor returns the number for a transfer's chunks, or zero if its notification will not be early. It is called under the
// peer's lock, before that notification is queued.
func (p *Peer) serialFor(r *Request, channel uint8) uint32 {
	k := p.link
	if r.kind != kindWrite || k == nil || k.RMA || r.mover != nil || r.size == 0 || channel != ApplicationChannel ||
		len(r.notification) > wire.MaxPiggyback || p.notifications[channel].First() != nil {
		return 0
	}
	if p.isSelf() { // which has no write fence, and no round trip to save
		return 0
	}
	if !r.bulk && r.size <= int64(k.SmallChunk) { // it can be piggybacked
		return 0
	}
	k.serial = max(k.serial+1, 1)
	return k.serial
}

// A tally counts the bytes of a link's latest counted write. Any lane or worker adds to it.
type tally struct {
	mu      sync.Mutex
	arrived wire.Count
	err     error      // of the first chunk that failed
	awaited wire.Count // by the notification that is held
}

// add reports whether the notification that is held can now be answered.
func (t *tally) add(chunk wire.Count, err error) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.arrived.Serial != chunk.Serial {
		t.arrived, t.err = wire.Count{Serial: chunk.Serial}, nil
	}
	if err == nil {
		t.arrived.Size += chunk.Size
	} else if t.err == nil {
		t.err = err
	}
	return t.isSettled()
}

func (t *tally) isSettled() bool {
	return t.arrived == t.awaited || (t.arrived.Serial == t.awaited.Serial && t.err != nil)
}

// await reports whether all of a write has arrived, or some of it has failed. If not, add will.
func (t *tally) await(write wire.Count) (settled bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.awaited = write
	return t.isSettled(), t.err
}

// countWrite follows a chunk that is in place or has failed, before its reply.
func (k *link) countWrite(header wire.Header, size int, err error) {
	if header.Flags&wire.FlagCounted == 0 || err == errNoRoom { //nolint:errorlint // it is never wrapped
		return
	}
	if k.tally.add(wire.Count{Serial: header.Arg, Size: int64(size)}, err) {
		k.first.out.queueControl(controlRelease)
	}
}

// A heldNotification is whole, and waits for its write.
type heldNotification struct {
	write   wire.Count
	slot    uint16
	present bool
}

// beginEarly follows beginNotification.
func (in *receiver) beginEarly(header wire.Header, rest []byte) (err error) {
	if header.Flags&wire.FlagNotify == 0 || header.Channel != ApplicationChannel || int(header.Arg) != in.body.size {
		return wire.Violation("an early notification that is not whole, or not the application's")
	}
	in.held.write, err = wire.ParseCount(rest)
	return err
}

// releaseHeld delivers the notification that is held, or refuses it, if its write has ended.
func (in *receiver) releaseHeld() {
	l := in.lane
	if !in.held.present {
		return
	}
	switch settled, err := l.link.tally.await(in.held.write); {
	case !settled:
	case err != nil:
		in.refuseHeld(err)
	case l.mayApply():
		in.held.present = false
		in.deliverIfWhole(ApplicationChannel)
		l.responder.reply(in.held.slot, nil)
	}
}

func (in *receiver) refuseHeld(cause error) {
	if in.held.present {
		in.held.present = false
		in.refuseNotification(ApplicationChannel)
		in.lane.responder.reply(in.held.slot, cause)
	}
}

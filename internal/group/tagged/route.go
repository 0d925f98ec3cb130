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

// reportCredit is how much credit is worth a frame of its own to give back.
const reportCredit = wire.EagerCredit / 4

// A route is the mail to and from one rank, and the tenant of the lane between them.
type route struct {
	office *Office
	rank   int
	// work says that there may be a frame to send. It is written under the office's lock.
	work atomic.Bool

	// Guarded by the office's lock.
	line *engine.Endpoint
	lost error

	notices  []wire.Mail // the frames that settle things, which go first
	noticed  int         // how many of them have gone
	sends    [wire.Classes]queue.Of[*Op]
	streams  queue.Of[*Op] // accepted, with bytes ready to go
	unacked  queue.Of[*Op]
	offered  map[uint32]*Op
	lastID   uint32
	sent     wire.Counts // what the other rank's counts will be, once it has dealt with everything
	heard    wire.Counts
	offers   map[uint32]*letter // queued here
	accepted map[uint32]*Op
	charged  [wire.Classes]uint32
	// Only the driver writes counts.Taken and told, so it may read them without the lock.
	counts, told wire.Counts

	// The rest is the driver's.
	midStream bool
	transmitter
	creditor
	receiver
	resumer
}

func (r *route) Connected(line *engine.Endpoint) {
	o := r.office
	o.mu.Lock()
	defer o.unlock()
	if r.line == nil {
		r.offered, r.accepted, r.offers = make(map[uint32]*Op), make(map[uint32]*Op), make(map[uint32]*letter)
		r.keeps = line.Attributes().Resumable
	} else {
		o.awake.replace(r.line, line)
		r.beginResume()
	}
	r.line = line
	r.meetCards()
	r.lender, _ = line.Transport().(transport.Peeker)
	o.changed.Broadcast()
}

func (r *route) Disconnected(cause error) {
	o := r.office
	o.mu.Lock()
	defer o.unlock()
	r.lost, r.notices, r.noticed = cause, nil, 0
	for _, b := range o.boxes {
		b.checkRoute(r)
	}
	o.changed.Broadcast()
}

func (r *route) HasOutput() bool {
	if r.isResuming() {
		return len(r.opening) > 0 || r.stage == replaying
	}
	return r.work.Load() || r.counts.Taken != r.told.Taken
}

func (r *route) Urgent() bool    { return r.work.Load() }
func (r *route) Streaming() bool { return r.midStream && r.office.ranksPerCore == 1 }

// lock and unlock are the driver's.
func (r *route) lock() {
	r.office.mu.Lock()
	r.office.tended = r
}

func (r *route) unlock() {
	if r.office.woke {
		r.line.Woke()
	}
	r.office.unlock()
}

// note follows each frame, in either direction.
func (r *route) note(kind wire.MailKind) {
	switch kind {
	case wire.MailAccept, wire.MailData:
		r.midStream = true
	case wire.MailLanded, wire.MailRefuse, wire.MailWithdraw:
		r.midStream = false
	}
}

// stir follows whatever may have given the route a frame to send.
func (r *route) stir() {
	if !r.work.Load() {
		r.work.Store(true)
	}
	if r != r.office.tended {
		r.line.Wake()
	}
}

// tell queues a notice. It acknowledges only what has been dealt with so far, so that a sender hears that
// a group has been closed after the last message that it took, and before the first that it dropped.
func (r *route) tell(m wire.Mail) {
	if r.line == nil || r.lost != nil {
		return
	}
	m.Taken, m.Text = r.counts.Taken, m.Text[:min(len(m.Text), wire.MaxDetail)]
	r.notices = append(r.notices, m)
	r.stir()
}

func (r *route) free(class wire.Class, cost uint32) {
	r.counts.Freed[class] += cost
	if r.owesCredit(class) {
		r.stir()
	}
}

func (r *route) owesCredit(class wire.Class) bool {
	return r.counts.Freed[class]-r.told.Freed[class] >= reportCredit
}

// forget ends a large message, and tells the other rank how.
func (r *route) forget(op *Op) {
	switch err := op.result.Err; {
	case op.Verb == Send:
		delete(r.offered, op.id)
		if err != nil {
			r.tell(wire.Mail{Kind: wire.MailWithdraw, ID: op.id, Text: err.Error()})
		}
	case err != nil:
		delete(r.accepted, op.id)
		r.refuse(op.id, err)
	default:
		delete(r.accepted, op.id)
		r.tell(wire.Mail{Kind: wire.MailLanded, ID: op.id})
	}
}

func (r *route) refuse(id uint32, why error) {
	m := wire.Mail{Kind: wire.MailRefuse, ID: id, Text: why.Error()}
	if errors.Is(why, errs.ErrRange) {
		m.Tag, m.Text = 1, withoutKind(why, errs.ErrRange)
	}
	r.tell(m)
}

// isSettled reports whether the other rank has confirmed everything that it ever will.
func (r *route) isSettled() bool {
	return r.lost != nil || (len(r.notices) == 0 && r.heard.Taken == r.sent.Taken)
}

func withoutKind(err, kind error) string { return strings.TrimPrefix(err.Error(), kind.Error()+": ") }

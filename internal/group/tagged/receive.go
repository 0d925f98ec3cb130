package tagged

import (
	"cmp"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A receiver is the receiving half of a route's driver. Between two reads of a body it holds no operation
// and no guard, so a rank that freezes in the middle of one holds nothing up.
type receiver struct {
	frame    wire.Mail
	recent   *Box
	size     int    // of the frame's body
	arriving letter // its bytes are only on loan
	onePart  [1][]byte
	lander
}

func (r *route) Receive(h wire.Header, rest []byte, size int) error {
	m := &r.frame
	if err := m.Parse(h, rest, size); err != nil {
		return err
	}
	if r.keeps && m.Kind != wire.MailRewind {
		if err := r.confirm(m.Seen); err != nil {
			return err
		}
	}
	r.size = size
	if m.Kind == wire.MailEager && size > 0 {
		return nil
	}
	return r.handle(m, nil)
}

func (r *route) ReceiveBody(left int) (int, error) {
	if r.frame.Kind == wire.MailData {
		return r.land(left)
	}
	if r.lender != nil {
		err := r.handle(&r.frame, r.lender.Peek())
		r.lender.Discard()
		return left, err
	}
	var violation error
	n, err := r.collect(left, func(body []byte) { violation = r.handle(&r.frame, body) })
	return n, cmp.Or(err, violation)
}

// read reads as much of the body as has come into private memory.
func (r *route) read(into []byte) (int, error) {
	r.onePart[0] = into
	n, err := r.line.Transport().Read(r.onePart[:], len(into), memcopy.Cached)
	r.onePart[0] = nil
	return n, err
}

func (r *route) handle(m *wire.Mail, body []byte) (err error) {
	r.lock()
	r.note(m.Kind)
	if m.Kind < wire.MailRewind {
		r.hear(&m.Counts)
	}
	if m.IsNumbered() {
		r.seen++
	}
	switch m.Kind {
	case wire.MailRewind, wire.MailResume:
		err = r.receiveResume(m)
	case wire.MailEager, wire.MailOffer:
		err = r.receiveLetter(m, body)
	case wire.MailAccept, wire.MailLanded, wire.MailRefuse:
		err = r.receiveAnswer(m)
	case wire.MailWithdraw:
		if l := r.offers[m.ID]; l != nil {
			l.retire()
		} else if op := r.accepted[m.ID]; op != nil {
			op.end(errs.New(errs.ErrRevoked, "%s has withdrawn the message: %q", op.box.name(r.rank), m.Text))
		}
	case wire.MailLeave:
		if b := r.box(m.Box); b != nil {
			b.depart(r)
		}
	case wire.MailBreak:
		if int64(m.ID) >= int64(len(r.office.routes)) {
			err = wire.Violation("news of rank %d", m.ID)
		} else if b := r.box(m.Box); b != nil {
			b.breakDown(int(m.ID), m.Tag == 1, m.Text)
		}
	}
	if m.WantsAck() {
		r.counts.Taken++
	}
	r.unlock()
	return err
}

// hear takes the other rank's acknowledgements and credit.
func (r *route) hear(counts *wire.Counts) {
	if *counts == r.heard {
		return
	}
	r.heard = *counts
	for e := r.unacked.First(); e != nil && int32(counts.Taken-uint32(e.Value.serial)) >= 0; e = r.unacked.First() {
		e.Value.end(nil)
	}
	if r.nextSend() != nil {
		r.stir()
	}
	if r.office.closing {
		r.office.changed.Broadcast()
	}
}

// box returns the open box with that identity, if the route belongs to it.
func (r *route) box(id uint64) *Box {
	if r.recent == nil || r.recent.id != id || r.recent.closed {
		r.recent = r.office.boxes[id]
	}
	if b := r.recent; b != nil && !b.closed && b.has(r) {
		return b
	}
	return nil
}

func (r *route) receiveLetter(m *wire.Mail, body []byte) error {
	l, limit := &r.arriving, uint32(wire.EagerCredit)
	l.route, l.class, l.offered, l.tag, l.size, l.data = r, m.Class, false, int(m.Tag), int64(len(body)), body
	if m.Kind == wire.MailOffer {
		if r.offers[m.ID] != nil || r.accepted[m.ID] != nil {
			return wire.Violation("a second offer numbered %d", m.ID)
		}
		l.offered, l.id, l.size, limit = true, m.ID, m.Size, wire.OfferCredit
	}
	r.charged[l.class] += l.cost()
	if r.charged[l.class]-r.told.Freed[l.class] > limit {
		return wire.Violation("a message without credit")
	}
	switch b := r.box(m.Box); {
	case b == nil || b.slots[r.rank].departed:
		l.decline(errGroupClosed)
	case b.err != nil && l.offered:
		l.decline(b.err)
	default:
		b.deliver(l)
	}
	l.data = nil
	return nil
}

// receiveAnswer ignores one to an offer that has been withdrawn meanwhile.
func (r *route) receiveAnswer(m *wire.Mail) error {
	op := r.offered[m.ID]
	switch {
	case op == nil:
	case m.Kind == wire.MailRefuse && m.Tag == 1:
		op.end(errs.New(errs.ErrRange, "%s says %q", op.box.name(r.rank), m.Text))
	case m.Kind == wire.MailRefuse:
		op.end(errs.New(errs.ErrRevoked, "%s has given up receiving: %q", op.box.name(r.rank), m.Text))
	case m.Kind == wire.MailLanded && op.moved == op.Buffer.size:
		op.end(nil)
	case m.Kind == wire.MailAccept && m.Size > op.allowed && m.Size <= op.Buffer.size:
		op.allowed = m.Size
		op.proceed()
	default:
		return wire.Violation("an answer of kind %d and size %d, when %d of %d bytes have gone", m.Kind, m.Size, op.moved, op.Buffer.size)
	}
	return nil
}

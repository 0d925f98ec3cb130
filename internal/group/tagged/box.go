package tagged

import (
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/queue"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var errGroupClosed = errs.New(errs.ErrClosed, "the group has been closed")

// A Box is one group's part of an office. Messages match only within a box.
type Box struct {
	office  *Office
	id      uint64
	slots   []slot // by the office's ranks
	members []int  // the office's rank of each of the group's; nil until Admit
	rank    int

	active   queue.Of[*Op]
	wild     queue.Of[*Op] // the receives from any source
	hashed   hashedReceives
	probes   queue.Of[*Op]
	letters  int // how many are queued
	departed int // how many members have closed their end

	err    error // why nothing more can be sent
	closed bool
}

// A slot is what a box keeps for one other rank.
type slot struct {
	rank     int // in the group, or -1
	letters  [wire.Classes]queue.Of[*letter]
	posted   [wire.Classes]queue.Of[*Op]
	departed bool
}

// Open returns a box whose members are not known yet. Messages for it queue from now on, so a rank opens it
// before any other can learn that they share it.
func (o *Office) Open(id uint64) *Box {
	b := &Box{office: o, id: id, slots: make([]slot, len(o.routes))}
	for i := range b.slots {
		b.slots[i].rank = -1
	}
	o.mu.Lock()
	defer o.unlock()
	if o.closing {
		b.closed, b.err = true, errGroupClosed
	} else {
		o.boxes[id] = b
	}
	return b
}

// Admit names the members by their ranks in the office, and says which of them this one is.
func (b *Box) Admit(members []int, rank int) {
	b.office.mu.Lock()
	defer b.office.unlock()
	b.members, b.rank = members, rank
	for i, member := range members {
		b.slots[member].rank = i
		if b.slots[member].departed {
			b.departed++
		}
	}
	for _, member := range members {
		b.checkRoute(b.office.routes[member])
	}
}

// Members returns what was given to Admit.
func (b *Box) Members() []int { return b.members }

// Err returns why the box is broken or closed, or nil.
func (b *Box) Err() error {
	b.office.mu.Lock()
	defer b.office.unlock()
	return b.err
}

// routeTo returns nil for Any.
func (b *Box) routeTo(rank int) *route {
	if rank == Any {
		return nil
	}
	return b.office.routes[b.members[rank]]
}

// has reports whether a route leads to a member, or to a rank that may turn out to be one.
func (b *Box) has(r *route) bool { return b.members == nil || b.slots[r.rank].rank >= 0 }

// name tells people which of the office's ranks is meant.
func (b *Box) name(member int) string {
	switch rank := b.slots[member].rank; rank {
	case member:
		return fmt.Sprintf("rank %d", rank)
	case -1:
		return fmt.Sprintf("rank %d of the whole group", member)
	default:
		return fmt.Sprintf("rank %d (rank %d of the whole group)", rank, member)
	}
}

func (b *Box) announce(m wire.Mail) {
	m.Box = b.id
	for _, r := range b.office.routes {
		if b.has(r) && !b.slots[r.rank].departed {
			r.tell(m)
		}
	}
}

// endActive fails the operations that concerns picks.
func (b *Box) endActive(concerns func(*Op) bool, err error) {
	for e := b.active.First(); e != nil; {
		op := e.Value
		e = e.Next()
		if concerns(op) {
			op.end(err)
		}
	}
}

// Abandon breaks the group on every rank, because this one has given up a step that the others wait for.
func (b *Box) Abandon(cause error) {
	b.office.mu.Lock()
	defer b.office.unlock()
	if d, ok := errors.AsType[*departure](cause); ok {
		b.breakDown(d.member, true, "it has closed the group")
	} else {
		b.breakDown(b.members[b.rank], false, cause.Error())
	}
}

// checkRoute breaks the group if a member has gone without closing it.
func (b *Box) checkRoute(r *route) {
	if s := &b.slots[r.rank]; r.lost != nil && s.rank >= 0 && !s.departed {
		b.breakDown(r.rank, true, withoutKind(r.lost, errs.ErrPeerLost))
	}
}

// breakDown fails everything but the receiving of eager messages that have come. Each rank passes the news
// on before it does, so that none hears of an effect before the cause.
func (b *Box) breakDown(culprit int, lost bool, cause string) {
	if b.err != nil {
		return
	}
	m := wire.Mail{Kind: wire.MailBreak, ID: uint32(culprit), Text: cause}
	if lost {
		m.Tag, b.err = 1, errs.New(errs.ErrPeerLost, "%s: %q", b.name(culprit), cause)
	} else {
		b.err = errs.New(errs.ErrRevoked, "%s has broken off a collective: %q", b.name(culprit), cause)
	}
	b.announce(m)
	b.endActive((*Op).needsPeer, b.err)
	for i := range b.slots {
		b.slots[i].discard(isOffer, b.err)
	}
}

// depart follows a rank's closing of its end, which concerns only those who wait for that rank.
func (b *Box) depart(r *route) {
	s := &b.slots[r.rank]
	if s.departed {
		return
	}
	s.departed = true
	if s.rank >= 0 {
		b.departed++
	}
	err := b.errDeparted(r.rank)
	b.endActive(func(op *Op) bool { return op.route == r && op.needsPeer() }, err)
	if b.isDeserted() {
		b.endActive(func(op *Op) bool { return op.route == nil }, errDeserted)
	}
	s.discard(isOffer, err)
}

var errDeserted = errs.New(errs.ErrPeerLost, "every other rank has closed the group")

func (b *Box) isDeserted() bool { return b.departed > 0 && b.departed >= len(b.members)-1 }

// A departure is the failure of an operation that needs a member which has closed its end.
type departure struct {
	member int
	name   string
}

func (d *departure) Error() string { return d.name + " has closed the group" }

func (b *Box) errDeparted(member int) error {
	return errs.New(errs.ErrPeerLost, "%w", &departure{member, b.name(member)})
}

// Close returns once no operation of the box touches its buffer. It needs no other rank.
func (b *Box) Close() {
	o := b.office
	o.mu.Lock()
	defer o.unlock()
	for b.close(); b.active.First() != nil; {
		o.changed.Wait()
	}
}

// Withdraw undoes Open, if no rank has admitted the box. Its identity can then be used again.
func (b *Box) Withdraw() {
	b.office.mu.Lock()
	defer b.office.unlock()
	b.closed = true
	b.removeIfIdle()
}

func (b *Box) close() {
	if b.closed {
		return
	}
	b.announce(wire.Mail{Kind: wire.MailLeave})
	b.closed, b.err = true, errGroupClosed
	b.endActive(func(*Op) bool { return true }, b.err)
	for i := range b.slots {
		b.slots[i].discard(func(*letter) bool { return true }, b.err)
	}
	b.removeIfIdle()
}

func (b *Box) removeIfIdle() {
	if o := b.office; b.closed && b.active.First() == nil {
		if o.boxes[b.id] == b {
			delete(o.boxes, b.id)
		}
		o.changed.Broadcast()
	}
}

package engine

import (
	"cmp"
	"errors"
	"slices"

	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file carries runs from a broken link to the next, under the peer's lock.
//
// The chunks that were in flight are sent again. Bytes can be sent twice, but a note cannot, nor the bytes that it
// vouches for: a run whose note has left is in doubt until the peer says which notes it has delivered.

// MaxBreaks is how many links in a row may break under a run that gets no further. Its own chunks may be what the path cannot carry.
const MaxBreaks = 8

var errNotificationRefused = errors.New("the peer refused the notification, and its reason was lost with a connection")

// A gap is a part of a run that must be issued again.
type gap struct{ off, size int64 }

// A sequence counts the notes that have started on one channel, in the whole session.
type sequence struct {
	started uint64
	// unacknowledged lasts from a link's end until the peer's receipts have come on the next.
	unacknowledged bool
}

// transfers returns every run that is queued or in flight.
func (p *Peer) transfers() (runs []*Request) {
	seen := make(map[*Request]bool)
	add := func(r *Request) {
		if r != nil && !seen[r] {
			seen[r], runs = true, append(runs, r)
		}
	}
	queues := []*requestQueue{&p.piped}
	for class := range classes {
		queues = append(queues, &p.small.byClass[class], &p.bulk.byClass[class])
	}
	for i := range p.notifications {
		queues = append(queues, &p.notifications[i])
	}
	for _, q := range queues {
		for e := q.First(); e != nil; e = e.Next() {
			add(e.Value)
		}
	}
	if p.link != nil {
		for _, l := range p.link.lanes {
			for id := range l.queue.slots {
				add(l.queue.slots[id].request)
			}
		}
	}
	return runs
}

// interrupt fails the runs that may not outlive the link, which has just broken.
func (p *Peer) interrupt(cause error) {
	for _, r := range p.transfers() {
		if r.inFlight == 0 {
			continue
		}
		r.breaks++
		if r.breaks == MaxBreaks {
			r.abort(cause)
		}
	}
}

// forgetLink lets go of a link that has stopped. It lifts the fence too: the peer takes a new link
// only after it has stopped its end of the old one.
func (p *Peer) forgetLink() {
	runs := p.transfers()
	for _, l := range p.link.lanes {
		for _, s := range &l.queue.slots {
			if r := s.request; r != nil && s.op != wire.OpNotify {
				r.gaps, r.issued = append(r.gaps, gap{s.off, int64(s.size)}), r.issued-int64(s.size)
			}
		}
	}
	p.link, p.abandonedWrites, p.oldWrites, p.credit = nil, 0, true, [wire.Channels]credit{}
	for i := range p.sequences {
		p.sequences[i].unacknowledged = true
	}
	// Notes go back to the front of their queues, so the latest goes first.
	slices.SortStableFunc(runs, func(r, s *Request) int { return cmp.Compare(s.ordinal, r.ordinal) })
	for _, r := range runs {
		r.inFlight, r.staging = 0, 0
		if r.err == nil {
			p.rewind(r)
		}
		r.finishIfDone()
	}
}

// forgetOldWrites follows a frame on a new link, or the session's end.
func (p *Peer) forgetOldWrites() {
	if p.oldWrites && p.abandonedWrites == 0 {
		p.fenceLifts++
	}
	p.oldWrites = false
}

// rewind leaves alone the bytes that the pipeline carries, since its inner copies are runs too.
func (p *Peer) rewind(r *Request) {
	if len(r.gaps) > 0 {
		slices.SortFunc(r.gaps, func(g, h gap) int { return cmp.Compare(g.off, h.off) })
		r.dataEntry.Leave()
		p.queueFor(r.bulk).push(r)
	}
	if r.ordinal != 0 {
		r.notifyPending, r.notifySent = true, 0
		r.notifyEntry.Leave()
		p.notifications[r.channel].PushFront(&r.notifyEntry, r)
	}
}

// fillGap follows a chunk from the start of the first.
func (r *Request) fillGap(size int64) {
	g := &r.gaps[0]
	g.off, g.size = g.off+size, g.size-size
	if g.size == 0 {
		r.gaps = r.gaps[1:]
	}
}

// unacknowledged is for a run that has bytes to issue, whose note can have started only on an earlier link.
func (r *Request) unacknowledged() bool { return r.ordinal != 0 }

// acknowledge follows each grant of credit. No note leaves before a link's first, so by then the peer's
// receipts are final.
func (p *Peer) acknowledge(channel uint8, receipts wire.Receipts) {
	t := &p.sequences[channel]
	if !t.unacknowledged {
		return
	}
	for e := p.notifications[channel].First(); e != nil; {
		r := e.Value
		e = e.Next()
		switch {
		case r.ordinal == 0 || r.ordinal > receipts.Started:
			r.ordinal = 0
		case receipts.HasDelivered(r.ordinal): // only the reply was lost
			r.issued, r.completed, r.notifyPending = r.size, r.size, false
			r.dataEntry.Leave()
			r.notifyEntry.Leave()
			r.finishIfDone()
		default: // to send it again would put it out of order, so only the write that it rode on goes, to fetch the reason
			r.ordinal, r.notifyPending, r.notifyRefused = 0, false, true
			r.notifyEntry.Leave()
			if r.issued == r.size {
				r.fail(errNotificationRefused)
			}
		}
	}
	*t = sequence{started: receipts.Started}
	p.link.wakeAll()
}

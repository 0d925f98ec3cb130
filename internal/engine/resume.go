package engine

import (
	"cmp"
	"slices"

	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file carries runs from a broken link to the next, under the peer's lock.
//
// A dead connection is often found by the first copy that uses it. So a run of which nothing has landed
// starts again on the next link, once. Bytes can be sent twice, but a note cannot, nor the bytes that it
// vouches for: a run whose note has left is in doubt until the peer says how many notes it has seen.

// A tally counts the notes that have started on one channel, in the whole session.
type tally struct {
	started uint64
	// broke is why the latest link did, until the peer's count has come on the next.
	broke error
}

// runs returns every run that is queued or in flight.
func (p *Peer) runs() (runs []*Request) {
	seen := make(map[*Request]bool)
	add := func(r *Request) {
		if r != nil && !seen[r] {
			seen[r], runs = true, append(runs, r)
		}
	}
	queues := []*runQueue{&p.piped}
	for class := range classes {
		queues = append(queues, &p.small.byClass[class], &p.bulk.byClass[class])
	}
	for i := range p.notes {
		queues = append(queues, &p.notes[i])
	}
	for _, q := range queues {
		for e := q.First(); e != nil; e = e.Next() {
			add(e.Value)
		}
	}
	if p.link != nil {
		for _, l := range p.link.lanes {
			for tag := range l.slots {
				add(l.slots[tag].request)
			}
		}
	}
	return runs
}

// interrupt fails the runs that cannot outlive the link, which has just broken.
func (p *Peer) interrupt(cause error) {
	for _, r := range p.runs() {
		if r.landed > 0 || r.interrupted {
			r.abort(cause)
		} else {
			r.interrupted = true
		}
	}
}

// forgetLink lets go of a link that has stopped. It lifts the fence too: the peer takes a new link
// only after it has stopped its end of the old one.
func (p *Peer) forgetLink(cause error) {
	runs := p.runs()
	p.link, p.strays, p.credit = nil, 0, [wire.Channels]credit{}
	p.unfenced++
	for i := range p.tallies {
		p.tallies[i].broke = cause
	}
	// Notes go back to the front of their queues, so the latest goes first.
	slices.SortStableFunc(runs, func(r, s *Request) int { return cmp.Compare(s.ordinal, r.ordinal) })
	for _, r := range runs {
		if r.inFlight, r.staging = 0, 0; r.err == nil {
			p.rewind(r)
		}
		r.finishIfDone()
	}
}

func (p *Peer) rewind(r *Request) {
	if r.issued == 0 && r.ordinal == 0 {
		return // nothing of it has left
	}
	if r.pipe == nil { // or else its inner copies start again by themselves
		r.issued, r.landed = 0, 0
		if r.dataEntry.Leave(); r.size > 0 {
			p.queueFor(r.bulk).push(r)
		}
	}
	if r.ordinal != 0 {
		r.noting, r.noteSent = true, 0
		r.noteEntry.Leave()
		p.notes[r.channel].PushFront(&r.noteEntry, r)
	}
}

// inDoubt is for a run that has bytes to issue, whose note can have started only on an earlier link.
func (r *Request) inDoubt() bool { return r.ordinal != 0 }

// endDoubt follows each grant of credit. No note leaves before a link's first, so by then the peer's
// count is final.
func (p *Peer) endDoubt(channel uint8, seen uint64) {
	t := &p.tallies[channel]
	if t.broke == nil {
		return
	}
	for e := p.notes[channel].First(); e != nil; {
		r := e.Value
		if e = e.Next(); r.ordinal != 0 && r.ordinal <= seen {
			r.abort(t.broke)
		}
		r.ordinal = 0
	}
	*t = tally{started: seen}
	p.link.kickAll()
}

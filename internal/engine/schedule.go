package engine

import (
	"math/bits"

	"github.com/ferry-xfer/ferry/internal/list"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file decides which chunk a lane sends next, and accounts for the replies. Everything in it
// runs under the peer's lock.

const (
	// bulkTags leaves some of a lane's tags for small requests.
	bulkTags = wire.Tags * 3 / 4
	// Chunks that involve a store are bounded by number, for each run and for each lane, which bounds
	// the staging buffers too. They do not count against the window, so a slow store cannot fill it.
	stagedDepth = 4
	stagedTags  = bulkTags / 2
)

// A schedule is where a request's run stands with its peer.
type schedule struct {
	bulk      bool // larger than a chunk, or slowed by a store
	dataEntry entry
	inFlight  int

	note      []byte
	noting    bool // some of the note has yet to be issued
	noteSent  int
	channel   uint8
	noteEntry entry
}

// A slot remembers the chunk that was sent with one tag, until its reply.
type slot struct {
	request *Request // nil once the run has failed
	// stray marks the write of a failed run, which may still land.
	stray bool
	// loading marks a write that is still being read from its store, and will not leave if its run fails.
	loading bool
	chunkSpan
}

// A chunkSpan is the part of a slot that the lane's driver may read without the lock.
type chunkSpan struct {
	op     wire.Op
	bulk   bool
	staged bool
	off    int64
	size   int
}

// A chunk is a claim to send one frame. It comes with a hold on the request.
type chunk struct {
	request *Request
	tag     uint8
	// startsNote says that the frame starts the request's note, and has used credit for it.
	startsNote bool
	chunkSpan
}

func (p *Peer) newRequest(k kind) *Request {
	return &Request{agent: p.agent, peer: p, mu: &p.mu, kind: k, dst: list.Empty, src: list.Empty}
}

// sides returns the request's lists as this agent's and the peer's.
func (r *Request) sides() (local, remote *list.List) {
	if r.kind == kindWrite {
		return r.src, r.dst
	}
	return r.dst, r.src
}

// enqueue returns the link that must be told of the new run, or nil.
func (p *Peer) enqueue(r *Request, channel uint8, note []byte) *link {
	r.path = p.traits.Path
	r.bulk = r.size > int64(p.traits.MinChunk) || (r.size > 0 && (r.stagedHere || r.stagedThere))
	if r.size > 0 {
		p.queueFor(r.bulk).push(&r.dataEntry, r)
	}
	if r.noting = note != nil; r.noting {
		r.note, r.noteSent, r.channel = append(r.note[:0], note...), 0, channel
		p.notes[channel].push(&r.noteEntry, r)
	}
	r.finishIfDone()
	return p.link
}

func (p *Peer) queueFor(bulk bool) *queue {
	if bulk {
		return &p.bulk
	}
	return &p.small
}

// claim fills in the next chunk for a lane, if there is one. It reports whether any run is still
// waiting its turn after that.
func (p *Peer) claim(l *lane, c *chunk) (backlog bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.link.dead || !p.hasBacklog() {
		return false
	}
	if l.freeTags != 0 && p.choose(l, c) {
		c.tag = uint8(bits.TrailingZeros64(l.freeTags))
		l.freeTags &^= 1 << c.tag
		l.slots[c.tag] = slot{request: c.request, loading: c.op == wire.OpWrite && c.request.stagedHere, chunkSpan: c.chunkSpan}
		l.account(&c.chunkSpan, 1)
		c.request.inFlight++
		c.request.holds++
	}
	return p.hasBacklog()
}

// account adds a chunk to what the lane has in flight, or with a sign of -1 takes it away.
func (l *lane) account(c *chunkSpan, sign int) {
	if c.staged {
		l.stagedChunks += sign
	} else if c.bulk {
		l.bulkBytes += sign * c.size
	}
}

func (p *Peer) hasBacklog() bool {
	for i := range p.notes {
		if p.notes[i].first != nil {
			return true
		}
	}
	return p.small.first != nil || p.bulk.first != nil
}

func (p *Peer) choose(l *lane, c *chunk) bool {
	roomForBulk := p.bulk.first != nil && l.takesBulk && l.bulkBytes < l.link.Window &&
		bits.OnesCount64(l.freeTags) > wire.Tags-bulkTags
	// Small requests go first, but a stream of them must not starve a large one.
	if roomForBulk && l.bulkBytes == 0 && p.chooseData(l, &p.bulk, c) {
		return true
	}
	if l.takesSmall {
		for i := range p.notes {
			if q := &p.notes[i]; q.first != nil && p.chooseNote(l, q, c) {
				return true
			}
		}
		if p.chooseData(l, &p.small, c) {
			return true
		}
	}
	return roomForBulk && p.chooseData(l, &p.bulk, c)
}

// chooseData takes a chunk from each run in turn.
func (p *Peer) chooseData(l *lane, q *queue, c *chunk) bool {
	for e := q.first; e != nil; {
		r := e.request
		e = e.next
		// The fence: no write goes out while one of a failed run could still land over it.
		fenced := r.kind == kindWrite && p.strays > 0
		staged := r.stagedHere || r.stagedThere
		if r.failIfCancelled() || fenced || (staged && (r.inFlight >= stagedDepth || l.stagedChunks >= stagedTags)) {
			continue
		}
		c.request, c.bulk, c.staged, c.off = r, r.bulk, staged, r.issued
		switch r.kind {
		case kindWrite:
			c.op, c.size = wire.OpWrite, int(r.dst.Reach(r.issued, l.link.chunkFor(r.size), wire.MaxExtents))
			c.startsNote = r.noting && int64(c.size) == r.size && p.letNoteRide(r)
		case kindRead:
			c.op, c.size = wire.OpRead, int(r.src.Reach(r.issued, l.link.chunkFor(r.size), wire.MaxExtents))
		default:
			c.op, c.size = wire.OpOpen, int(r.size)
		}
		r.dataEntry.leave()
		if r.issued += int64(c.size); r.issued < r.size {
			q.push(&r.dataEntry, r)
		}
		return true
	}
	return false
}

// letNoteRide saves a round trip, by sending a short note with the only chunk of a write. The owner
// delivers it once that chunk has landed.
func (p *Peer) letNoteRide(r *Request) bool {
	if r.bulk || len(r.note) > wire.MaxRidingNote || p.notes[r.channel].first != &r.noteEntry || !p.charge(r) {
		return false
	}
	r.noting = false
	r.noteEntry.leave()
	return true
}

// chooseNote looks only at the channel's oldest note, which keeps notes in the order of their calls.
// It goes out once every byte of its copy is known to be in place.
func (p *Peer) chooseNote(l *lane, q *queue, c *chunk) bool {
	for q.first != nil {
		r := q.first.request
		if r.failIfCancelled() {
			continue
		}
		if r.noteSent == 0 && (r.landed < r.size || !p.charge(r)) {
			break
		}
		c.request, c.startsNote = r, r.noteSent == 0
		c.op, c.off, c.size = wire.OpNote, int64(r.noteSent), min(len(r.note)-r.noteSent, l.link.Chunk)
		if r.noteSent += c.size; r.noteSent == len(r.note) {
			r.noting = false
			r.noteEntry.leave()
		}
		return true
	}
	return false
}

func (p *Peer) charge(r *Request) bool {
	cost := wire.NoteCost(len(r.note))
	if p.credit[r.channel] < cost {
		return false
	}
	p.credit[r.channel] -= cost
	return true
}

// addCredit is for the peer's grants, and for the credit of a note that never left.
func (p *Peer) addCredit(channel uint8, credit int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.credit[channel] += credit
}

// hold returns the request that a tag belongs to, with a hold on it, or nil if its run has failed.
func (p *Peer) hold(l *lane, tag uint8) *Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := l.slots[tag].request
	if r == nil || r.failIfCancelled() {
		return nil
	}
	l.slots[tag].loading = false
	r.holds++
	return r
}

// settle frees a tag whose chunk has landed, or has failed with err and can no longer land. It
// reports whether it woke a parked goroutine.
func (p *Peer) settle(l *lane, tag uint8, err error) (woke bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := &l.slots[tag]
	l.freeTags |= 1 << tag
	l.account(&s.chunkSpan, -1)
	if s.stray {
		s.stray = false
		if p.strays--; p.strays == 0 {
			l.link.kickAll()
		}
	}
	r := s.request
	if r == nil {
		return false
	}
	s.request = nil
	r.inFlight--
	if err != nil {
		return r.fail(err)
	}
	if s.op != wire.OpNote {
		r.landed += int64(s.size)
	}
	if r.noting && r.landed == r.size {
		l.link.lanes[0].kick()
	}
	r.failIfCancelled()
	return r.finishIfDone()
}

// detach removes every pointer that the peer has to a failed run. Replies to it are then discarded.
func (p *Peer) detach(r *Request) {
	r.dataEntry.leave()
	r.noteEntry.leave()
	if p.link == nil {
		return
	}
	if r.noting {
		p.link.lanes[0].kick() // the next note may be free to go
	}
	for _, l := range p.link.lanes {
		for tag := 0; tag < wire.Tags && r.inFlight > 0; tag++ {
			s := &l.slots[tag]
			mayLand := s.op == wire.OpWrite && !s.loading
			// A write to this same agent is waited for instead. It cannot hang, and a fence would
			// not keep it from landing over a later local copy.
			if s.request != r || (mayLand && p.isSelf()) {
				continue
			}
			s.request = nil
			r.inFlight--
			if s.stray = mayLand; s.stray {
				p.strays++
			}
		}
	}
}

// failAll fails every run, whether it is queued or in flight.
func (p *Peer) failAll(cause error) {
	fail := func(r *Request) {
		if !r.failIfCancelled() {
			r.fail(cause)
		}
	}
	queues := []*queue{&p.small, &p.bulk}
	for i := range p.notes {
		queues = append(queues, &p.notes[i])
	}
	for _, q := range queues {
		for q.first != nil {
			fail(q.first.request)
		}
	}
	if p.link != nil {
		for _, l := range p.link.lanes {
			for tag := range l.slots {
				if r := l.slots[tag].request; r != nil {
					fail(r)
				}
			}
		}
	}
}

// forgetLink lets go of a link that has stopped. It lifts the fence too: the peer takes a new link
// only after it has stopped its end of the old one.
func (p *Peer) forgetLink() {
	for _, l := range p.link.lanes {
		for tag := range l.slots {
			if r := l.slots[tag].request; r != nil {
				r.inFlight--
				r.finishIfDone()
			}
		}
	}
	p.link, p.strays, p.credit = nil, 0, [wire.Channels]int{}
}

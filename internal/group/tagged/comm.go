package tagged

import (
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/queue"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var errGroupClosed = errs.New(errs.ErrClosed, "the group has been closed")

// A Comm is a communicator: one group's part of a matcher. Messages match only
// within one.
type Comm struct {
	matcher *Matcher
	id      uint64
	byRank  []memberState // indexed by world rank
	members []int         // the world rank of each member; nil until SetMembers
	rank    int

	active     queue.Of[*Op]
	anySource  queue.Of[*Op] // the receives from any source
	hashed     hashedReceives
	probes     queue.Of[*Op]
	held       heldMessage
	unexpected int // how many unexpected messages are queued
	departed   int // how many members have closed their end

	err    error // why nothing more can be sent
	closed bool
}

// A memberState is what a communicator keeps for one world rank.
type memberState struct {
	rank       int // in the group, or -1
	unexpected [wire.Classes]queue.Of[*message]
	posted     [wire.Classes]queue.Of[*Op]
	departed   bool
}

// Open returns a communicator whose members are not known yet. Messages for it
// queue from now on, so a rank must open it before any other can send on it.
func (m *Matcher) Open(id uint64) *Comm {
	c := &Comm{matcher: m, id: id, byRank: make([]memberState, len(m.remotes))}
	for i := range c.byRank {
		c.byRank[i].rank = -1
	}
	m.mu.Lock()
	defer m.unlock()
	if m.closing {
		c.closed, c.err = true, errGroupClosed
	} else {
		m.comms[id] = c
	}
	return c
}

// SetMembers takes the members' world ranks, and this rank's index among them.
func (c *Comm) SetMembers(members []int, rank int) {
	c.matcher.mu.Lock()
	defer c.matcher.unlock()
	c.members, c.rank = members, rank
	for i, member := range members {
		c.byRank[member].rank = i
		if c.byRank[member].departed {
			c.departed++
		}
	}
	for _, member := range members {
		c.checkLost(c.matcher.remotes[member])
	}
}

// Members returns what was given to SetMembers.
func (c *Comm) Members() []int { return c.members }

// Err returns why the communicator has failed or is closed, or nil.
func (c *Comm) Err() error {
	c.matcher.mu.Lock()
	defer c.matcher.unlock()
	return c.err
}

// remoteOf returns nil for Any.
func (c *Comm) remoteOf(rank int) *remoteRank {
	if rank == Any {
		return nil
	}
	return c.matcher.remotes[c.members[rank]]
}

// has reports whether a rank is a member, or may turn out to be one.
func (c *Comm) has(r *remoteRank) bool { return c.members == nil || c.byRank[r.rank].rank >= 0 }

// name describes a world rank in an error.
func (c *Comm) name(member int) string {
	switch rank := c.byRank[member].rank; rank {
	case member:
		return fmt.Sprintf("rank %d", rank)
	case -1:
		return fmt.Sprintf("rank %d of the whole group", member)
	default:
		return fmt.Sprintf("rank %d (rank %d of the whole group)", rank, member)
	}
}

func (c *Comm) announce(frame wire.Message) {
	frame.Comm = c.id
	for _, r := range c.matcher.remotes {
		if c.has(r) && !c.byRank[r.rank].departed {
			r.queueControl(frame)
		}
	}
}

// endActive fails the active operations for which concerns is true.
func (c *Comm) endActive(concerns func(*Op) bool, err error) {
	for e := c.active.First(); e != nil; {
		op := e.Value
		e = e.Next()
		if concerns(op) {
			op.end(err)
		}
	}
}

// Abandon revokes the group on every rank, because this one has given up a step
// that the others wait for.
func (c *Comm) Abandon(cause error) {
	c.matcher.mu.Lock()
	defer c.matcher.unlock()
	if d, ok := errors.AsType[*departedError](cause); ok {
		c.revoke(d.member, true, "it has closed the group")
	} else {
		c.revoke(c.members[c.rank], false, cause.Error())
	}
}

// checkLost revokes the group if a member was lost without closing it.
func (c *Comm) checkLost(r *remoteRank) {
	if s := &c.byRank[r.rank]; r.lost != nil && s.rank >= 0 && !s.departed {
		c.revoke(r.rank, true, withoutKind(r.lost, errs.ErrPeerLost))
	}
}

// revoke fails everything but receives of eager messages that have arrived.
// Each rank tells the others first, so that none sees an effect before its
// cause.
func (c *Comm) revoke(culprit int, lost bool, cause string) {
	if c.err != nil {
		return
	}
	frame := wire.Message{Kind: wire.MessageRevoke, ID: uint32(culprit), Text: cause}
	if lost {
		frame.Tag, c.err = 1, errs.New(errs.ErrPeerLost, "%s: %q", c.name(culprit), cause)
	} else {
		c.err = errs.New(errs.ErrRevoked, "%s has broken off a collective: %q", c.name(culprit), cause)
	}
	c.announce(frame)
	c.endActive((*Op).needsPeer, c.err)
	for i := range c.byRank {
		c.byRank[i].discard(isRendezvous, c.err)
	}
}

// depart handles a rank that has closed its end. Only operations that need that
// rank fail.
func (c *Comm) depart(r *remoteRank) {
	s := &c.byRank[r.rank]
	if s.departed {
		return
	}
	s.departed = true
	if s.rank >= 0 {
		c.departed++
	}
	err := c.errDeparted(r.rank)
	c.endActive(func(op *Op) bool { return op.remote == r && op.needsPeer() }, err)
	if c.allDeparted() {
		c.endActive(func(op *Op) bool { return op.remote == nil }, errAllDeparted)
	}
	s.discard(isRendezvous, err)
}

var errAllDeparted = errs.New(errs.ErrPeerLost, "every other rank has closed the group")

func (c *Comm) allDeparted() bool { return c.departed > 0 && c.departed >= len(c.members)-1 }

// A departedError fails an operation that needs a member which has closed its
// end.
type departedError struct {
	member int
	name   string
}

func (d *departedError) Error() string { return d.name + " has closed the group" }

func (c *Comm) errDeparted(member int) error {
	return errs.New(errs.ErrPeerLost, "%w", &departedError{member, c.name(member)})
}

// Close returns once no operation of the communicator touches its buffer. It
// needs no other rank.
func (c *Comm) Close() {
	m := c.matcher
	m.mu.Lock()
	defer m.unlock()
	for c.close(); c.active.First() != nil; {
		m.changed.Wait()
	}
}

// Discard undoes Open, if no rank has called SetMembers. The ID can then be
// used again.
func (c *Comm) Discard() {
	c.matcher.mu.Lock()
	defer c.matcher.unlock()
	c.closed = true
	c.removeIfIdle()
}

func (c *Comm) close() {
	if c.closed {
		return
	}
	c.deliverHeld()
	c.announce(wire.Message{Kind: wire.MessageLeave})
	c.closed, c.err = true, errGroupClosed
	c.endActive(func(*Op) bool { return true }, c.err)
	for i := range c.byRank {
		c.byRank[i].discard(func(*message) bool { return true }, c.err)
	}
	c.removeIfIdle()
}

func (c *Comm) removeIfIdle() {
	if m := c.matcher; c.closed && c.active.First() == nil {
		if m.comms[c.id] == c {
			delete(m.comms, c.id)
		}
		m.changed.Broadcast()
	}
}

package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ferry-xfer/ferry"
)

// terms are what both sides know of a lease.
type terms struct {
	Share  string
	Access ferry.Access // Read or Write
	Size   int
	Key    int // of the content that is to be copied
}

func (t terms) content() []byte { return content(t.Key, t.Size) }

// A lease is the owner's side of one share, which it offers to one peer for one copy.
type lease struct {
	terms
	owner  *endpoint
	share  *ferry.Share
	buffer *buffer // nil once access has ended
	notes  chan note

	notified bool
	verified bool  // a write has been found whole
	flaw     error // what was missing of a write when access ended
}

// lend sees one lease through, and reports whether the copy was verified.
func (e *endpoint) lend(peer contact) (verified bool) {
	defer e.watch("a lease to " + peer.Name())()
	l := &lease{owner: e, terms: terms{Access: ferry.Write, Size: e.randomSize(), Key: randomKey()}, notes: make(chan note, 2)}
	l.buffer = e.pool.take(l.Size)
	if oneIn(2) {
		l.Access = ferry.Read
		l.buffer.fill(l.content())
	} else {
		l.buffer.fill(blanks[:l.Size])
	}

	var ttl time.Duration
	var renew, revoke <-chan time.Time
	switch rand.N(6) {
	case 0:
		ttl = moment()
		renew = time.After(rand.N(2 * ttl))
	case 1:
		revoke = time.After(moment())
	}
	due := time.Now().Add(ttl)
	l.share = must(e.agent.Share(l.buffer.list, ferry.ShareOptions{Access: l.Access, TTL: ttl}))
	l.Share = l.share.Name()
	e.leases.Store(l.Share, l)
	defer e.leases.Delete(l.Share)
	defer l.end()

	// The offer may wait on the peer, and the end of the share must not wait for that.
	lost := make(chan struct{})
	e.tasks.Go(func() {
		if !e.notify(peer, note{Step: offered, Lease: l.terms}) {
			close(lost)
		}
	})
	for {
		var expired <-chan struct{}
		if l.buffer != nil {
			expired = l.share.Done()
		}
		select {
		case <-revoke:
			e.add("shares: closed early", 1)
			l.end()
		case <-renew:
			now, more := time.Now(), moment()
			if err := l.share.Renew(more); err == nil {
				due = now.Add(more)
				e.add("shares: renewed", 1)
			} else if !errors.Is(err, ferry.ErrRevoked) && l.buffer != nil {
				check(fmt.Errorf("an error of an unexpected kind: %w", err))
			}
		case <-expired:
			if ttl == 0 || time.Now().Before(due) {
				check(broke(3, "a share ended before it was closed or due"))
			}
			e.add("shares: expired", 1)
			l.reclaim() // Done alone has to be enough
		case n := <-l.notes:
			if n.Step == returned {
				return l.settle(n.outcome)
			}
			l.hear()
		case <-lost:
			return false
		case <-peer.Done():
			return false
		case <-e.ctx.Done():
			return false
		}
	}
}

// hear takes the copy's notification at its word.
func (l *lease) hear() {
	l.notified = true
	if l.Access == ferry.Read {
		l.end()
	} else {
		l.verifyWrite(5, "was notified")
	}
}

// settle compares the borrower's account with the owner's.
func (l *lease) settle(o outcome) (verified bool) {
	switch {
	case o.Refused && l.share.Renew(0) == nil:
		check(broke(3, "a peer was turned away from a share that is open"))
	case l.Access == ferry.Read && l.notified && !o.Whole:
		check(broke(5, "a read was notified, and had not wholly landed"))
	case o.Notified && !l.notified:
		check(broke(5, "a copy succeeded, and its notification never came"))
	case !o.Succeeded:
		return false
	case l.Access == ferry.Write:
		l.verifyWrite(1, "succeeded")
	}
	return true
}

func (l *lease) verifyWrite(guarantee int, claim string) {
	when := "when its share ended"
	if l.buffer != nil {
		l.flaw, when = l.buffer.compare(l.content()), "then"
	}
	if l.flaw != nil {
		check(broke(guarantee, "a write over %s %s, but %s %v", l.owner.link, claim, when, l.flaw))
	}
	if !l.verified {
		l.owner.add(bytesVerified(l.owner.link), int64(l.Size))
	}
	l.verified = true
}

// end closes the share, by itself or with its region, and reuses the memory at once.
func (l *lease) end() {
	if l.buffer == nil {
		return
	}
	if l.Access == ferry.Read && oneIn(4) { // a write has yet to be looked at
		l.buffer.closeRegion()
	} else {
		check(l.share.Close())
	}
	l.reclaim()
}

func (l *lease) reclaim() {
	if l.Access == ferry.Write {
		// A note can come after the share has ended, so this is kept to check it by.
		l.flaw = l.buffer.compare(l.content())
		if l.flaw != nil && l.verified {
			check(broke(2, "a failed write landed over a later one: %v", l.flaw))
		}
		if l.buffer.holdsPoison() {
			check(broke(2, "a write carried bytes that its source got only after it had returned"))
		}
	}
	l.owner.pool.put(l.buffer, 3)
	l.buffer = nil
}

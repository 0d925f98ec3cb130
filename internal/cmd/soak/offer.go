package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
)

// A shareSpec is what both sides know of an offer.
type shareSpec struct {
	Share  string
	Access ferry.Access // Read or Write
	Size   int
	Key    int // of the content that is to be copied
}

func (t shareSpec) content() []byte { return content(t.Key, t.Size) }

// An offer is the owner's side of one share, which is for one copy by one peer.
type offer struct {
	shareSpec
	owner         *testAgent
	share         *ferry.Share
	buffer        *buffer // nil once access has ended
	notifications chan notification

	notified bool
	verified bool  // a write has been found whole
	missing  error // what was missing of a write when access ended
}

// offerShare takes one offer to its end, and reports whether the copy was
// verified.
func (a *testAgent) offerShare(peer peerSince) (verified bool) {
	defer a.watch("a share with " + peer.Name())()
	of := &offer{owner: a, shareSpec: shareSpec{Access: ferry.Write, Size: a.randomSize(), Key: randomKey()}, notifications: make(chan notification, 2)}
	of.buffer = a.pool.take(of.Size)
	if oneIn(2) {
		of.Access = ferry.Read
		of.buffer.fill(of.content())
	} else {
		of.buffer.fill(blanks[:of.Size])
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
	of.share = must(a.agent.Share(of.buffer.list, ferry.ShareOptions{Access: of.Access, TTL: ttl}))
	of.Share = of.share.Name()
	a.offers.Store(of.Share, of)
	defer a.offers.Delete(of.Share)
	defer of.end()

	// The notification may wait on the peer, and the end of the share must not
	// wait for that.
	lost := make(chan struct{})
	a.tasks.Go(func() {
		if !a.notify(peer, notification{Step: offered, Spec: of.shareSpec}) {
			close(lost)
		}
	})
	for {
		var expired <-chan struct{}
		if of.buffer != nil {
			expired = of.share.Done()
		}
		select {
		case <-revoke:
			a.add("shares: closed early", 1)
			of.end()
		case <-renew:
			now, more := time.Now(), moment()
			if err := of.share.Renew(more); err == nil {
				due = now.Add(more)
				a.add("shares: renewed", 1)
			} else if !errors.Is(err, ferry.ErrRevoked) && of.buffer != nil {
				check(fmt.Errorf("an error of an unexpected kind: %w", err))
			}
		case <-expired:
			if ttl == 0 || time.Now().Before(due) {
				check(violation(3, "a share ended before it was closed or due"))
			}
			a.add("shares: expired", 1)
			of.reclaim() // Done alone has to be enough
		case n := <-of.notifications:
			if n.Step == finished {
				return of.checkOutcome(n.outcome)
			}
			of.onNotified()
		case <-lost:
			return false
		case <-peer.Done():
			return false
		case <-a.ctx.Done():
			return false
		}
	}
}

// onNotified acts as if the copy has completed, as its notification promises.
func (of *offer) onNotified() {
	of.notified = true
	if of.Access == ferry.Read {
		of.end()
	} else {
		of.verifyWrite(5, "was notified")
	}
}

// checkOutcome compares the initiator's outcome with the owner's.
func (of *offer) checkOutcome(o outcome) (verified bool) {
	switch {
	case o.Refused && of.share.Renew(0) == nil:
		check(violation(3, "a peer was refused by a share that is open"))
	case of.Access == ferry.Read && of.notified && !o.Whole:
		check(violation(5, "a read was notified, and had not wholly arrived"))
	case o.Notified && !of.notified:
		check(violation(5, "a copy succeeded, and its notification never came"))
	case !o.Succeeded:
		return false
	case of.Access == ferry.Write:
		of.verifyWrite(1, "succeeded")
	}
	return true
}

func (of *offer) verifyWrite(guarantee int, claim string) {
	when := "when its share ended"
	if of.buffer != nil {
		of.missing, when = of.buffer.compare(of.content()), "then"
	}
	if of.missing != nil {
		check(violation(guarantee, "a write over %s %s, but %s %v", of.owner.path, claim, when, of.missing))
	}
	if !of.verified {
		of.owner.add(bytesVerified(of.owner.path), int64(of.Size))
	}
	of.verified = true
}

// end closes the share, by itself or with its region, and reuses the memory at once.
func (of *offer) end() {
	if of.buffer == nil {
		return
	}
	if of.Access == ferry.Read && oneIn(4) { // a write has yet to be looked at
		of.buffer.closeRegion()
	} else {
		check(of.share.Close())
	}
	of.reclaim()
}

func (of *offer) reclaim() {
	if of.Access == ferry.Write {
		// A notification can come after the share has ended, so this is kept to
		// check it by.
		of.missing = of.buffer.compare(of.content())
		if of.missing != nil && of.verified {
			check(violation(2, "a failed write overwrote a later one: %v", of.missing))
		}
		if of.buffer.holdsPoison() {
			check(violation(2, "a write carried bytes that its source got only after it had returned"))
		}
	}
	of.owner.pool.put(of.buffer, 3)
	of.buffer = nil
}

// useShare makes the copy that a share was offered for, and tells the owner the
// outcome.
func (a *testAgent) useShare(peer peerSince, t shareSpec) {
	defer a.watch("a copy with " + peer.Name())()
	var o outcome
	if remote, err := peer.Open(a.ctx, t.Share); a.failed(err, peer, ferry.ErrNotFound) {
		o.Refused = errors.Is(err, ferry.ErrNotFound)
	} else {
		if t.Access == ferry.Write && oneIn(3) {
			// Whatever is left of this in flight must not overwrite the real one.
			decoy := t
			decoy.Key++
			a.transfer(peer, remote, decoy, false, true)
		}
		o = a.transfer(peer, remote, t, !oneIn(3), oneIn(4))
		check(remote.Close())
		if t.Access == ferry.Read && o.Notified {
			o.Notified = a.flush(peer)
		}
	}
	// A peer that was lost may come back, and still be waiting.
	for pause := time.Millisecond; pause < a.patience()/4; pause *= 2 {
		if a.notify(peer, notification{Step: finished, Spec: t, outcome: o}) || !clock.Sleep(a.ctx, pause) {
			return
		}
	}
}

// transfer makes one copy, and poisons its buffer as soon as it has returned.
func (a *testAgent) transfer(peer peerSince, remote *ferry.Region, t shareSpec, notify, interrupt bool) (o outcome) {
	local := a.pool.take(t.Size)
	dst, src := local.list, remote.All()
	if t.Access == ferry.Write {
		local.fill(t.content())
		dst, src = src, dst
	}
	request, err := a.agent.Prepare(dst, src)
	if a.failed(err, peer) {
		a.pool.put(local, 2)
		return o
	}
	defer request.Close() // only after the poison, since Wait alone has to be enough
	defer a.pool.put(local, 2)

	ctx, cancel := context.WithCancel(a.ctx)
	defer cancel()
	confirm := func() {}
	start := func(message []byte) error { return request.Start(ctx, ferry.CopyOptions{Notify: message}) }
	if notify {
		confirm, err = a.post(peer, notification{Step: copied, Spec: t}, start)
	} else {
		err = start(nil)
	}
	expected := []error{ferry.ErrRevoked}
	if interrupt {
		stop, kind := func() { cancel() }, context.Canceled
		if oneIn(3) {
			stop, kind = func() { check(request.Close()) }, ferry.ErrClosed
		}
		expected = append(expected, kind)
		defer time.AfterFunc(moment()/4, stop).Stop()
	}
	if err == nil {
		err = request.Wait()
	}

	var missing error
	if t.Access == ferry.Read {
		missing = local.compare(t.content())
	}
	o = outcome{Succeeded: err == nil, Notified: err == nil && notify, Refused: errors.Is(err, ferry.ErrRevoked), Whole: missing == nil}
	switch {
	case a.failed(err, peer, expected...):
		if request.Stats().Bytes > 0 {
			a.add("copies: ended part-way", 1)
		}
		return o
	case missing != nil:
		check(violation(1, "a read over %s succeeded, but %v (poison is %#x, and means guarantee 3)", a.path, missing, poison))
	case t.Access == ferry.Read:
		a.add(bytesVerified(a.path), int64(t.Size))
	}
	if t.Access == ferry.Write { // a read's notification has only been sent
		confirm()
	}
	a.add("copies: ok", 1)
	return o
}

package main

import (
	"context"
	"errors"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
)

// borrow makes the copy that a lease is for, and tells the owner what came of it.
func (e *endpoint) borrow(peer contact, t terms) {
	defer e.watch("a copy with " + peer.Name())()
	var o outcome
	if remote, err := peer.Open(e.ctx, t.Share); e.failed(err, peer, ferry.ErrNotFound) {
		o.Refused = errors.Is(err, ferry.ErrNotFound)
	} else {
		if t.Access == ferry.Write && oneIn(3) {
			// Whatever is left of this on its way must not land over the real one.
			decoy := t
			decoy.Key++
			e.transfer(peer, remote, decoy, false, true)
		}
		o = e.transfer(peer, remote, t, !oneIn(3), oneIn(4))
		check(remote.Close())
	}
	// A peer that was lost may come back, and still be waiting.
	for pause := time.Millisecond; pause < e.patience()/4; pause *= 2 {
		if e.notify(peer, note{Step: returned, Lease: t, outcome: o}) || !clock.Sleep(e.ctx, pause) {
			return
		}
	}
}

// transfer makes one copy, and poisons its buffer as soon as it has returned.
func (e *endpoint) transfer(peer contact, remote *ferry.Region, t terms, notify, interrupt bool) (o outcome) {
	local := e.pool.take(t.Size)
	dst, src := local.list, remote.All()
	if t.Access == ferry.Write {
		local.fill(t.content())
		dst, src = src, dst
	}
	request, err := e.agent.Prepare(dst, src)
	if e.failed(err, peer) {
		e.pool.put(local, 2)
		return o
	}
	defer request.Close() // only after the poison, since Wait alone has to be enough
	defer e.pool.put(local, 2)

	ctx, cancel := context.WithCancel(e.ctx)
	defer cancel()
	confirm := func() {}
	start := func(message []byte) error { return request.Start(ctx, ferry.CopyOptions{Notify: message}) }
	if notify {
		confirm, err = e.post(peer, note{Step: landed, Lease: t}, start)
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

	var flaw error
	if t.Access == ferry.Read {
		flaw = local.compare(t.content())
	}
	o = outcome{Succeeded: err == nil, Notified: err == nil && notify, Refused: errors.Is(err, ferry.ErrRevoked), Whole: flaw == nil}
	switch {
	case e.failed(err, peer, expected...):
		if request.Stats().Bytes > 0 {
			e.add("copies: ended part-way", 1)
		}
		return o
	case flaw != nil:
		check(broke(1, "a read over %s succeeded, but %v (poison is %#x, and means guarantee 3)", e.link, flaw, poison))
	case t.Access == ferry.Read:
		e.add(bytesVerified(e.link), int64(t.Size))
	}
	confirm()
	e.add("copies: ok", 1)
	return o
}

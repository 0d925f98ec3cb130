package main

import (
	"context"
	"errors"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
)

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
	confirm()
	a.add("copies: ok", 1)
	return o
}

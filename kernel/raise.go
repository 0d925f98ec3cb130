package kernel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// This file is the sender's side of a signal.

const (
	maxOpenPause = 50 * time.Millisecond
	// lastTries is how often the last record is written. A write can fail with its connection though the peer is not lost.
	lastTries = 3
)

// A remoteSignal is a peer's. Once it has a handle it belongs to the proxy.
//
// Its commands are counted in the order of their serials, each once its own bytes and all earlier ones' are in place. One record is
// written at a time, and raises the signal for all that have been counted since the last.
type remoteSignal struct {
	ring          *Ring
	sender        uint64
	buffer        []byte
	local, remote *ferry.Region
	write         *ferry.Request // of the buffer
	busy          bool           // it is in the proxy's list

	queue   []queued // the commands that have no result yet
	popped  uint64   // how many have left it
	count   uint64   // what the peer is known to have
	writing bool
	covered int   // how much of the queue the present write is for
	err     error // why it is raised no more
	tries   int   // at writing the last record
}

type queued struct {
	commands span
	copied   bool
	err      error
}

// OpenSignal lets the ring's commands raise a signal that the peer has made. It waits for that until ctx ends or the peer leaves.
// A signal is opened once: a second time is [ferry.ErrDenied].
//
// Each command with the handle adds one, once its bytes and those of all earlier commands with the handle are in place. If one fails, the
// signal ends at the count before it, the peer's waits for more give FERRY_REVOKED, and so do later commands.
func (r *Ring) OpenSignal(ctx context.Context, peer *ferry.Peer, name string) (Handle, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	h, err := r.openSignal(ctx, peer, name)
	if err != nil && r.ctx.Err() != nil {
		err = errStopped
	}
	return h, failed(err, "open signal %.64q of peer %q", name, peer.Name())
}

func (r *Ring) openSignal(ctx context.Context, peer *ferry.Peer, name string) (Handle, error) {
	remote, err := awaitShare(ctx, peer, sharePrefix+name)
	if err != nil {
		return 0, err
	}
	s := &remoteSignal{ring: r, sender: rand.Uint64() | 1, buffer: make([]byte, recordSize), remote: remote}
	s.local, err = r.agent.Register(s.buffer)
	if err == nil {
		s.write, err = r.agent.Prepare(remote.All(), s.local.All())
	}
	if err != nil {
		return 0, closeAll(err, remote, s.local)
	}
	var h Handle
	err = s.send(ctx, false)
	if err == nil {
		h, err = r.add(s)
	}
	if err != nil {
		go s.finish() // the peer may have taken this for the sender
	}
	return h, err
}

func awaitShare(ctx context.Context, peer *ferry.Peer, name string) (*ferry.Region, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, maxOpenPause) {
		remote, err := peer.Open(ctx, name)
		if !errors.Is(err, ferry.ErrNotFound) {
			return remote, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, fmt.Errorf("the peer has not made it: %w", ctx.Err())
		}
	}
}

// send writes a record of the present count, and waits.
func (s *remoteSignal) send(ctx context.Context, last bool) error {
	record{s.sender, s.count, last}.encode(s.buffer)
	if err := s.write.Start(ctx, ferry.CopyOptions{}); err != nil {
		return err
	}
	return s.write.Wait()
}

// finish tells the peer that the count is final, unless it knows. It runs in the background, so that no caller waits for the peer, and
// ends at the latest when that is lost or the agent closes.
func (s *remoteSignal) finish() {
	for s.tries < lastTries && s.send(context.Background(), true) != nil {
		s.tries++
	}
	_ = closeAll(nil, s.remote, s.local)
}

// finishRemoteSignals follows the proxy's last command.
func (r *Ring) finishRemoteSignals() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, object := range r.objects {
		if s, ok := object.(*remoteSignal); ok {
			go s.finish()
		}
	}
}

// enqueue returns the place of the commands.
func (s *remoteSignal) enqueue(commands span) (place uint64) {
	s.queue = append(s.queue, queued{commands: commands})
	return s.popped + uint64(len(s.queue)) - 1
}

func (s *remoteSignal) copied(place uint64, err error) {
	q := &s.queue[place-s.popped]
	q.copied, q.err = true, err
}

// poll completes the commands that it can, and begins the next write. It reports whether anything has changed.
func (s *remoteSignal) poll() (progressed bool) {
	if s.writing {
		done, err := s.write.Poll()
		if !done {
			return false
		}
		s.written(err)
		progressed = true
	}
	for len(s.queue) > 0 && s.queue[0].copied && (s.err != nil || s.queue[0].err != nil) {
		s.ring.complete(s.queue[0].commands, cmp.Or(s.queue[0].err, s.err))
		s.end(s.queue[0].err)
		s.pop(1)
		progressed = true
	}
	next := record{s.sender, s.count, s.err != nil}
	for ; s.err == nil && s.covered < len(s.queue) && s.queue[s.covered].copied && s.queue[s.covered].err == nil; s.covered++ {
		next.count += uint64(s.queue[s.covered].commands.count)
	}
	if s.covered == 0 && (!next.last || s.tries == lastTries || s.ring.ctx.Err() != nil) {
		return progressed
	}
	next.encode(s.buffer)
	s.writing = true
	_ = s.write.Start(s.ring.ctx, ferry.CopyOptions{}) // Poll gives its error too
	return true
}

func (s *remoteSignal) written(err error) {
	s.writing = false
	switch {
	case s.covered > 0:
		for _, q := range s.queue[:s.covered] {
			s.ring.complete(q.commands, err)
			if err == nil {
				s.count += uint64(q.commands.count)
			}
		}
		s.pop(s.covered)
		s.covered = 0
		s.end(err)
	case err == nil:
		s.tries = lastTries
	case s.ring.ctx.Err() == nil:
		s.tries++
	}
}

// end keeps the first cause, if there is one. A lost peer stays that for later commands.
func (s *remoteSignal) end(cause error) {
	switch {
	case s.err != nil || cause == nil:
	case errors.Is(cause, errs.ErrPeerLost):
		s.err = cause
	default:
		s.err = errs.New(errs.ErrRevoked, "its signal has ended, with the failure of an earlier command")
	}
}

func (s *remoteSignal) pop(n int) {
	s.queue = s.queue[n:]
	s.popped += uint64(n)
}

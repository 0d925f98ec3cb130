package kernel

import (
	"encoding/binary"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/driver/kernelring"
)

// This file is the receiver's side of a signal. That is a share of a store, to which the sender writes a record once its bytes are in
// place. A store gets each record whole, where a kernel that polled shared memory could see half of one. The count is a total,
// so a record that is sent again after a broken connection does no harm.

const (
	sharePrefix = "ferry.signal/"
	recordSize  = 24
	maxCount    = 1<<56 - 1
)

var errSenderEnded = errs.New(errs.ErrRevoked, "its sender has stopped, or one of its commands has failed")

type record struct {
	sender uint64 // random, and not zero
	count  uint64
	last   bool
}

func (c record) encode(b []byte) {
	clear(b)
	binary.LittleEndian.PutUint64(b, c.sender)
	binary.LittleEndian.PutUint64(b[8:], c.count)
	if c.last {
		b[16] = 1
	}
}

func parseRecord(b []byte, off int64) (c record, err error) {
	if off == 0 && len(b) == recordSize {
		c = record{binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:]), b[16] != 0}
	}
	if c.sender == 0 || c.count > maxCount {
		return c, errs.New(errs.ErrRange, "that is not a signal's record")
	}
	return c, nil
}

// A signal is one of a ring's own.
type signal struct {
	closed chan struct{} // with its region

	mu            sync.Mutex
	word          *atomic.Uint64
	sender, count uint64
	err           error // why the count is final
}

// NewSignal makes a counter that the ring's kernels wait on, and that one ring of the peer's raises: see [Ring.OpenSignal]. It ends
// for good if that peer is lost.
//
// The name is the agent's, as a share's is, so one that is in use is [ferry.ErrExists]. A ring makes at most 4,096 signals.
func (r *Ring) NewSignal(name string, from *ferry.Peer) (Handle, error) {
	h, err := r.newSignal(name, from)
	return h, failed(err, "new signal %.64q", name)
}

func (r *Ring) newSignal(name string, from *ferry.Peer) (Handle, error) {
	left := from.Done()
	if err := from.Err(); err != nil {
		return 0, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.ctx.Err() != nil:
		return 0, errStopped
	case r.signals == kernelring.Signals:
		return 0, errs.New(errs.ErrLimit, "the ring has made %d", r.signals)
	}
	s := &signal{closed: make(chan struct{}), word: &r.memory.Signals[r.signals]}
	region, err := r.agent.Attach(s)
	if err != nil {
		return 0, err
	}
	s.word.Store(kernelring.Word(0, kernelring.OK))
	if _, err := r.agent.Share(region.All(), ferry.ShareOptions{Name: sharePrefix + name, Access: ferry.Write}); err != nil {
		s.word.Store(kernelring.Word(0, kernelring.BadHandle))
		return 0, closeAll(err, region)
	}
	r.signals++
	r.regions = append(r.regions, region)
	r.tasks.Go(func() { r.watch(s, name, from, left) })
	return Handle(kernelring.FirstSignal + r.signals - 1), nil
}

// watch ends a signal once nothing can raise it.
func (r *Ring) watch(s *signal, name string, from *ferry.Peer, left <-chan struct{}) {
	var cause error
	select {
	case <-r.ctx.Done():
		cause = errStopped
	case <-s.closed:
		cause = errs.New(errs.ErrClosed, "the agent has been closed")
	case <-left:
		cause = from.Err()
		if cause == nil { // it has come back already
			cause = errs.New(errs.ErrPeerLost, "peer %q has been lost", from.Name())
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		r.report(cause, "signal %.64q", name)
		s.err = cause
		s.publish()
	}
}

func (s *signal) publish() { s.word.Store(kernelring.Word(s.count, kernelring.StatusOf(s.err))) }

// WriteAt takes a record. The first decides who the sender is.
func (s *signal) WriteAt(b []byte, off int64) (int, error) {
	c, err := parseRecord(b, off)
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.sender != 0 && s.sender != c.sender:
		return 0, errs.New(errs.ErrDenied, "the signal has been opened already")
	case s.err != nil && c.sender == s.sender && c.count <= s.count:
		return len(b), nil
	case s.err != nil:
		return 0, errs.New(errs.ErrRevoked, "the signal has ended")
	}
	s.sender, s.count = c.sender, max(s.count, c.count)
	if c.last {
		s.err = errSenderEnded
	}
	s.publish()
	return len(b), nil
}

func (*signal) ReadAt([]byte, int64) (int, error) { return 0, errs.ErrDenied }
func (*signal) Size() int64                       { return recordSize }

func (s *signal) Close() error {
	close(s.closed)
	return nil
}

package engine

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var errRequestClosed = errs.New(errs.ErrClosed, "the request has been closed")

type kind uint8

const (
	kindLocal kind = iota
	kindWrite
	kindRead
	kindNotify // no bytes, only a note
	kindQuery  // one chunk, which is all head
)

// A Request is the one state machine behind copies, messages and opening shares.
//
// A run ends when it has failed or issued everything, and has no chunk in flight and no hold.
// Failing detaches it from the queues and slots that point at it, so all that is left to wait for is
// its holds: the chunks being copied at that moment. Completion is signalled last.
type Request struct {
	agent        *Agent
	peer         *Peer // nil for a local copy
	dst, src     *list.List
	size         int64
	kind         kind
	mode         memcopy.Mode
	stagedHere   bool
	stagedThere  bool
	objectsThere bool
	inner        bool  // it is part of another request
	shard        uint8 // where the ledger counts it, if it is local
	query        *query
	pipe         *pipe // nil unless the pipeline carries it
	localPath    string
	// These two are made once, so that starting a copy again does not allocate.
	background func()
	job        *parallel.Job

	// mu guards the rest. It is the peer's, so that one lock covers a request and its queues.
	mu    *sync.Mutex
	ownMu sync.Mutex

	starts            uint64
	active, closed    bool
	err               error
	ctx               context.Context
	cancelled         <-chan struct{}
	path              string
	began, took       time.Duration
	issued, completed int64
	refs              int
	stopPipe          context.CancelFunc // not nil while the pipeline is at work, or the run waits at a gate
	unclaimed         context.Context    // not nil until someone begins the work of a run that no lane carries
	leftBehind        error              // by its failure, in a store

	schedule
	audience
}

// Stats describes a run.
type Stats struct {
	Path     string
	Bytes    int64
	Duration time.Duration
}

// String names the operation, for errors.
func (r *Request) String() string {
	switch r.kind {
	case kindWrite:
		return fmt.Sprintf("write to peer %q", r.peer.Name())
	case kindRead:
		return fmt.Sprintf("read from peer %q", r.peer.Name())
	default:
		return "local copy"
	}
}

// Start begins a run. A note that is not nil follows the bytes.
func (r *Request) Start(ctx context.Context, notification []byte) error {
	return r.StartAfter(ctx, nil, notification)
}

// StartAfter is Start with a gate, which may be nil.
func (r *Request) StartAfter(ctx context.Context, gate Gate, notification []byte) error {
	return r.start(ctx, gate, ApplicationChannel, notification, false)
}

// perform is Start and Wait by one caller, who can be counted on to do the work.
func (r *Request) perform(ctx context.Context, channel uint8, notification []byte) error {
	return r.performAfter(ctx, nil, channel, notification)
}

func (r *Request) performAfter(ctx context.Context, gate Gate, channel uint8, notification []byte) error {
	if err := r.start(ctx, gate, channel, notification, true); err != nil {
		return err
	}
	return r.Wait()
}

func (r *Request) start(ctx context.Context, gate Gate, channel uint8, notification []byte, willWait bool) error {
	cancelled, ctxErr := ctx.Done(), ctx.Err()
	r.mu.Lock()
	r.failIfCancelled()
	if r.active || r.closed {
		err := errRequestClosed
		if !r.closed {
			err = errs.New(errs.ErrActive, "the previous run has not ended")
		}
		r.mu.Unlock()
		return err
	}
	r.starts++
	r.issued, r.completed, r.took = 0, 0, 0
	// A run that cannot begin is still the latest, so that Wait never reports an older success.
	r.err = r.checkStart(ctxErr, notification)
	if r.err != nil {
		defer r.mu.Unlock()
		r.count()
		if r.peer != nil {
			r.peer.reportFailure(r, notification, notification != nil)
		}
		return r.err
	}
	r.active, r.ctx, r.cancelled, r.began = true, ctx, cancelled, clock.Now()
	var link *link
	if r.peer != nil {
		link = r.peer.enqueue(r, channel, notification)
		if gate != nil {
			r.peer.holdAtGate(r)
		}
	} else {
		r.path = r.localPath
	}
	if r.pipe != nil || gate != nil {
		ctx, r.stopPipe = context.WithCancel(ctx)
	}
	ownWork, bulk := r.peer == nil || r.stopPipe != nil, r.bulk
	if ownWork {
		r.refs = 1
		if gate == nil {
			r.leaveUnclaimed(ctx, willWait)
		}
	} else {
		r.finishIfDone()
	}
	r.mu.Unlock()
	switch {
	case gate != nil:
		r.startAtGate(ctx, gate, willWait)
	case ownWork:
		r.startOwnWork(willWait)
	case link != nil:
		link.announce(r, bulk, willWait)
	}
	return nil
}

func (r *Request) checkStart(ctxErr error, notification []byte) error {
	switch {
	case notification != nil && r.peer == nil:
		return errs.New(errs.ErrRange, "a local copy has no peer to notify")
	case len(notification) > wire.MaxNotification:
		return errs.New(errs.ErrLimit, "a notification of %d bytes is longer than %d", len(notification), wire.MaxNotification)
	}
	if err := r.checkUsable(); err != nil {
		return err
	}
	return ctxErr
}

func (r *Request) checkUsable() error {
	if r.agent.tasks.Closing() {
		return errAgentClosed
	}
	if err := checkOpen(r.dst); err != nil {
		return fmt.Errorf("dst: %w", err)
	}
	if err := checkOpen(r.src); err != nil {
		return fmt.Errorf("src: %w", err)
	}
	if r.peer != nil {
		return r.peer.unusable
	}
	return nil
}

// failIfCancelled is how a run notices its context, since registering with one would allocate. It is
// called for each chunk, and by everything that can observe the run.
func (r *Request) failIfCancelled() bool {
	if !isClosed(r.cancelled) {
		return false
	}
	r.fail(r.explainStall(r.ctx.Err()))
	return true
}

func isClosed(c <-chan struct{}) bool {
	if c == nil {
		return false
	}
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// fail ends the present run, if there is one, as soon as its holds allow. The first cause stands.
func (r *Request) fail(cause error) (woke bool) {
	if r.active && r.err == nil {
		r.err = cause
		if r.stopPipe != nil {
			r.stopPipe()
		}
		if r.peer != nil {
			r.peer.detach(r)
		}
	}
	return r.finishIfDone()
}

// abort fails the run from outside. A cancellation that nobody has noticed yet came first, and stands.
func (r *Request) abort(cause error) {
	r.failIfCancelled()
	r.fail(cause)
}

// finishIfDone reports whether it woke a parked goroutine.
func (r *Request) finishIfDone() (woke bool) {
	if !r.active || r.refs > 0 || r.inFlight > 0 || (r.err == nil && (r.issued < r.size || r.notifyPending)) {
		return false
	}
	r.active, r.ctx, r.cancelled, r.took = false, nil, nil, clock.Now()-r.began
	r.count()
	if r.err != nil && r.peer != nil {
		if r.kind == kindWrite && (r.peer.abandonedWrites > 0 || r.peer.oldWrites) {
			r.drainedAt = r.peer.fenceLifts + 1
		}
		r.peer.reportFailure(r, r.notification, r.notifies)
	}
	return r.signal()
}

// unref ends a hold, and fails the run if the holder met an error.
func (r *Request) unref(err error) (woke bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refs--
	if err != nil {
		return r.fail(err)
	}
	return r.finishIfDone()
}

// Stats describes the latest run.
func (r *Request) Stats() Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.active {
		return Stats{r.path, r.completed, clock.Now() - r.began}
	}
	return Stats{r.path, r.completed, r.took}
}

// WritesPending reports whether a failed run may have left writes that the peer has yet to answer. It turns false
// once they are answered, or the peer has taken a new link or been lost.
func (r *Request) WritesPending() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.peer != nil && r.peer.fenceLifts < r.drainedAt
}

// Close cancels the present run and waits for it, and refuses later ones.
func (r *Request) Close() {
	r.mu.Lock()
	r.closed = true
	r.abort(errRequestClosed)
	r.mu.Unlock()
	_ = r.Wait()
}

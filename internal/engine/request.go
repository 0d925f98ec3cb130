package engine

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/completion"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var errRequestClosed = errs.New(errs.ErrClosed, "the request has been closed")

// With more than batchFrom transfers under way on a socket, Start leaves a small one to the background, which sends
// many in one system call.
const batchFrom = 16

type kind uint8

const (
	kindLocal  = kind(plan.Local)
	kindWrite  = kind(plan.Write)
	kindRead   = kind(plan.Read)
	kindNotify = kindRead + 1 // no bytes, only a notification
	kindQuery  = kindRead + 2 // one chunk, which is all head
)

// A Request is the one state machine behind copies, notifications and opening shares. Each start of it is a transfer.
//
// A transfer has up to two phases. In the first, one goroutine waits for the gate and calls the mover: that is its
// work. In the second, the lanes send whatever is left, which is the bytes if no mover has moved them, and the
// notification. Waiters are told last, when nothing touches the request's memory any more.
//
// Whoever learns of a failure or of the last reply may hold a lane's lock, and so can only record it under the request's.
// What follows from it needs the peer's lock, and is left to conclude.
type Request struct {
	agent  *Agent
	peer   *Peer // nil for a local copy
	plan   plan.Plan
	mover  plan.Mover // nil if the lanes move the bytes
	query  *query
	size   int64
	kind   kind
	nested bool  // it is part of another request
	shard  uint8 // of the agent's counters, if it is local
	// background is made once, so that starting again does not allocate.
	background func()
	fallback   atomic.Pointer[error]
	ended      atomic.Uint32 // counts transfers, for PollFor
	saves      semaphore     // for its chunks in unreserved slots. It is made under the lock, when first needed

	mu             sync.Mutex
	starts         uint64
	active, closed bool
	err            error
	ctx            context.Context
	cancelled      <-chan struct{}
	path           string
	began, took    time.Duration
	completed      int64

	working    bool
	unclaimed  context.Context    // of the work, until a goroutine begins it
	stopWork   context.CancelFunc // nil unless there is a gate, or the mover may wait
	leftBehind error              // in a store, by its failure

	waiters       completion.Waiters[error]
	watcher       Watcher     // or nil
	stopAfterFunc func() bool // of the context, while there is a Done channel
	// hasSleeper says that someone sleeps on the transfer, so that every reply must wake its lane.
	hasSleeper bool

	send
}

// Stats describes a transfer.
type Stats struct {
	Path     string
	Bytes    int64
	Duration time.Duration
}

// A Gate is the root package's.
type Gate interface {
	Mark() (wait func(context.Context) error)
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

// Start begins a transfer. A notification that is not nil follows the bytes.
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
	if r.plan.StagedHere {
		local, _ := r.plan.Sides()
		checkRemaps(local)
	}
	cancelled, ctxErr := ctx.Done(), ctx.Err()
	r.lockPeer()
	bulk := r.peer != nil && r.peer.isBulk(r)
	r.mu.Lock()
	if err := r.begin(ctxErr, notification); err != nil {
		r.mu.Unlock()
		r.unlockPeer()
		return err
	}
	r.active, r.ctx, r.cancelled, r.began = true, ctx, cancelled, clock.Now()
	r.path, r.working = r.plan.Path, r.mover != nil || gate != nil
	if r.plan.Kind == plan.GPUDirect {
		r.fallback.Store(nil)
	}
	if r.plan.MayWait || gate != nil {
		ctx, r.stopWork = context.WithCancel(ctx)
	}
	if r.mover != nil && gate == nil {
		r.leaveUnclaimed(ctx, willWait)
	}
	if r.peer != nil {
		r.peer.enqueue(r, bulk, channel, notification)
	}
	link := r.link
	if link != nil && r.maySendDirect() && link.first.acquire() {
		link.first.sendDirect(r)
		return nil
	}
	batch := link != nil && link.GrowsWindow && r.peer.activeCount > batchFrom
	r.unlockAndJoin()
	routed := r.routed
	r.unlockPeer()
	switch {
	case gate != nil:
		r.startAtGate(ctx, gate, willWait)
	case r.mover != nil:
		r.startWork(willWait)
	case batch && !bulk && !willWait:
		link.first.wake()
	case link != nil:
		link.announce(r, routed, bulk, willWait)
	}
	return nil
}

// begin returns why a transfer cannot. The caller holds the peer's lock and the request's.
func (r *Request) begin(ctxErr error, notification []byte) error {
	if r.active {
		r.failIfCancelled()
		r.mu.Unlock()
		r.concludeLocked()
		r.mu.Lock()
	}
	if r.closed {
		return errRequestClosed
	} else if r.active {
		return errs.New(errs.ErrActive, "the previous transfer has not ended")
	}
	r.starts++
	r.issued, r.completed, r.took = 0, 0, 0
	// A transfer that cannot begin is still the latest, so that Wait never reports an older success.
	r.err = r.checkStart(ctxErr, notification)
	if r.err != nil {
		r.count()
		if r.peer != nil {
			r.peer.reportFailure(r, notification, notification != nil)
		}
	}
	return r.err
}

func (r *Request) lockPeer() {
	if r.peer != nil {
		r.peer.mu.Lock()
	}
}

func (r *Request) unlockPeer() {
	if r.peer != nil {
		r.peer.mu.Unlock()
	}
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
	if err := checkOpen(r.plan.Dst); err != nil {
		return fmt.Errorf("dst: %w", err)
	}
	if err := checkOpen(r.plan.Src); err != nil {
		return fmt.Errorf("src: %w", err)
	}
	if r.peer != nil {
		return r.peer.unusable
	}
	return nil
}

// failIfCancelled is how a transfer notices its context, since registering with one would allocate. It is
// called for each chunk, and by everything that can observe the transfer.
func (r *Request) failIfCancelled() {
	if r.err == nil && isClosed(r.cancelled) {
		r.fail(r.ctx.Err())
	}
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

// fail marks the present transfer, if there is one, so that no more of it starts. The first cause stands.
func (r *Request) fail(cause error) {
	if r.active && r.err == nil {
		r.err = cause
		if r.stopWork != nil {
			r.stopWork()
		}
	}
}

// abort fails the transfer from outside. A cancellation that nobody has noticed yet came first, and stands.
func (r *Request) abort(cause error) {
	r.failIfCancelled()
	r.fail(cause)
}

// unref ends a use of the request's memory, and fails the transfer if err is not nil.
func (r *Request) unref(err error) (woke bool) {
	r.mu.Lock()
	r.refs--
	if err != nil {
		r.fail(err)
	}
	return r.unlock()
}

func (r *Request) isDone() bool {
	return !r.working && r.refs == 0 && r.inFlight == 0 && (r.err != nil || (r.issued == r.size && !r.notifyPending))
}

// needsPeer reports whether anything is left to send, or to be answered.
func (r *Request) needsPeer() bool {
	return r.working || r.inFlight > 0 || r.issued < r.size || r.notifyPending
}

func (r *Request) mustDetach() bool {
	return (r.err != nil || (r.confirmed && r.inFlight > 0)) && r.peer != nil && !r.detached
}

// isDue reports whether conclude has anything to do.
func (r *Request) isDue() bool { return r.active && (r.mustDetach() || r.isDone()) }

// unlock is for a caller that may have changed the transfer, and holds no other lock. It reports whether it woke a
// parked goroutine.
func (r *Request) unlock() (woke bool) {
	due := r.isDue()
	r.mu.Unlock()
	return due && r.conclude()
}

// conclude detaches a transfer that has failed or been confirmed, and ends one that is done. Otherwise it does nothing, so it is harmless
// if another goroutine has got there first, even if the request has been started again.
func (r *Request) conclude() (woke bool) {
	r.lockPeer()
	defer r.unlockPeer()
	return r.concludeLocked()
}

// concludeLocked is for a caller that holds the peer's lock and no other. No transfer with a peer starts or ends meanwhile.
func (r *Request) concludeLocked() (woke bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.isDue() {
		switch {
		case r.mustDetach():
			r.detached = true
			r.peer.explainStall(r)
			r.mu.Unlock()
			r.peer.detach(r)
			r.mu.Lock()
		case r.queued > 0:
			r.mu.Unlock()
			r.leaveQueues()
			r.mu.Lock()
		default:
			return r.finish()
		}
	}
	return false
}

func (r *Request) finish() (woke bool) {
	r.active, r.ctx, r.cancelled, r.took = false, nil, nil, clock.Now()-r.began
	r.count()
	if r.peer != nil {
		r.peer.dequeue(r)
	}
	if r.stopAfterFunc != nil {
		r.stopAfterFunc()
		r.stopAfterFunc = nil
	}
	r.ended.Add(1)
	tellReady(&r.watcher)
	return r.waiters.Signal(r.err)
}

// Stats describes the latest transfer.
func (r *Request) Stats() Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.active {
		return Stats{r.path, r.completed, clock.Now() - r.began}
	}
	return Stats{r.path, r.completed, r.took}
}

// Fallback returns why some of the latest transfer's bytes were copied though RMA, a mapping or GPUDirect Storage was on offer, or nil.
func (r *Request) Fallback() error {
	if why := r.fallback.Load(); why != nil {
		return *why
	}
	return nil
}

// WritesPending reports whether a failed transfer may have left writes that the peer has yet to answer. It turns false
// once they are answered, or the peer has taken a new link or been lost.
func (r *Request) WritesPending() bool {
	r.lockPeer()
	defer r.unlockPeer()
	return r.peer != nil && r.peer.fence.lifts < r.drainedAt
}

// Close cancels the present transfer and waits for it, and refuses later ones.
func (r *Request) Close() {
	r.mu.Lock()
	r.closed = true
	r.abort(errRequestClosed)
	r.unlock()
	_ = r.Wait()
}

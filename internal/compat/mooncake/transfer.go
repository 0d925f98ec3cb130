package mooncake

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/engine"
)

const (
	// startWait is how long AwaitStart waits for a known peer, so that a silent one does not stop its caller.
	startWait = 100 * time.Millisecond
	// fencePeriod is how often a failed write looks whether its bytes can still arrive.
	fencePeriod = 2 * time.Millisecond
)

// A Batch describes a transfer.
type Batch struct {
	Target string // the other engine's host:port
	Write  bool
	// Local and Remote are pairs of the same length.
	Local, Remote []addr.Row
	// Notification follows the bytes, unless it is nil.
	Notification []byte
}

// A Transfer is a batch that has been submitted.
type Transfer struct {
	abandon  context.CancelFunc
	wasKnown bool // the target, when the batch was submitted

	started   chan struct{} // closed once it has its pieces in the target, or cannot have
	unreached error         // set before that
	done      chan struct{}
	err       error // set before that
}

// Submit starts a transfer, which fails if it takes longer than the timeout. It keeps nothing of the batch.
func (e *Engine) Submit(b Batch) (*Transfer, error) {
	if len(b.Local) == 0 { // it still reaches the target, and has its notification
		b.Local, b.Remote = []addr.Row{{}}, []addr.Row{{}}
	}
	local, err := e.memory.registry.List(addr.Unified, b.Local)
	if err != nil {
		return nil, fmt.Errorf("in this engine, %w", err)
	}
	b.Local, b.Remote, b.Notification = nil, slices.Clone(b.Remote), slices.Clone(b.Notification)
	wanted, abandon := context.WithCancel(e.ctx)
	t := &Transfer{abandon: abandon, wasKnown: e.known(b.Target) != nil, started: make(chan struct{}), done: make(chan struct{})}
	err = e.spawn(func() {
		defer close(t.done)
		defer abandon()
		t.err = e.run(wanted, t, b, local)
	})
	if err != nil {
		abandon()
		return nil, err
	}
	return t, nil
}

// run carries a batch out. Its context ends only if nobody wants the result.
func (e *Engine) run(wanted context.Context, t *Transfer, b Batch, local ferry.List) error {
	start := sync.OnceFunc(func() { close(t.started) })
	defer start()
	ctx, cancel := context.WithTimeout(wanted, e.timeout+time.Duration(local.Size()))
	defer cancel()
	s, err := e.openSegment(ctx, b.Target)
	if err != nil {
		t.unreached = err
		return err
	}
	remote, err := s.List(addr.Unified, b.Remote)
	if err != nil {
		return fmt.Errorf("in the other engine, %w", err)
	}
	start()
	dst, src := local, remote
	if b.Write {
		dst, src = remote, local
	}
	request, err := e.public.Prepare(dst, src)
	if err != nil {
		return err
	}
	err = request.Start(ctx, ferry.CopyOptions{Notify: b.Notification})
	if err == nil {
		err = request.Wait()
	}
	if err != nil {
		awaitFence(wanted, hook.Follow(request))
	} else if why := request.Fallback(); e.fallbacks.IsNew(why) {
		e.log.Info("a transfer was not all zero-copy", "bytes", local.Size(), "reason", why)
	}
	return errors.Join(err, request.Close())
}

// awaitFence waits until no byte of a failed write can still arrive, since the caller is about to tell the owner that it
// may reuse the destination. That is when the owner has answered them all, or is lost and so will apply none.
func awaitFence(ctx context.Context, r *engine.Request) {
	for r.WritesPending() && ctx.Err() == nil {
		clock.Sleep(ctx, fencePeriod)
	}
}

// AwaitStart waits until the transfer is bound to the target's present registrations, and fails if the target cannot be
// reached. Other failures are left to Err.
func (t *Transfer) AwaitStart(ctx context.Context) error {
	var impatient <-chan time.Time
	if t.wasKnown {
		impatient = time.After(startWait)
	}
	select {
	case <-t.started:
		return t.unreached
	case <-impatient:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Done is closed when it has ended. It then touches no memory of either engine, even if it has failed.
func (t *Transfer) Done() <-chan struct{} { return t.done }

// Err returns its result, once it has ended.
func (t *Transfer) Err() error { return t.err }

// Close cancels it, and waits until this engine's memory is released. A write may then still reach the target.
func (t *Transfer) Close() error {
	t.abandon()
	<-t.done
	return nil
}

// NextNotification returns the oldest that has arrived. It does not wait.
func (e *Engine) NextNotification() (data []byte, ok bool) {
	expired, cancel := context.WithCancel(e.ctx)
	cancel()
	notification, err := e.agent.NextNotification(expired, engine.ApplicationChannel)
	if err != nil {
		return nil, false
	}
	return notification.Data, true
}

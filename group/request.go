package group

import (
	"context"

	"github.com/ferry-xfer/ferry/internal/group/tagged"
)

// A Request is a send or a receive that progresses by itself, and can be
// started again and again with no allocation. Each start is a transfer, and the
// buffer belongs to the request until that is seen to be done. An idle request
// holds nothing, so it need not be closed.
type Request struct{ op *tagged.Op }

// PrepareSend returns a request that does what [Group.Send] does, each time that it is started.
func (g *Group) PrepareSend(to, tag int, b Buffer) (*Request, error) {
	return g.prepare(tagged.Spec{Kind: tagged.Send, Peer: to, Tag: tag, Buffer: b.impl})
}

// PrepareRecv returns a request that does what [Group.Recv] does, each time that it is started.
func (g *Group) PrepareRecv(from, tag int, b Buffer) (*Request, error) {
	return g.prepare(tagged.Spec{Kind: tagged.Receive, Peer: from, Tag: tag, Buffer: b.impl})
}

// StartSend prepares a send and starts it.
func (g *Group) StartSend(ctx context.Context, to, tag int, b Buffer) (*Request, error) {
	return g.start(ctx, tagged.Spec{Kind: tagged.Send, Peer: to, Tag: tag, Buffer: b.impl})
}

// StartRecv prepares a receive and starts it.
func (g *Group) StartRecv(ctx context.Context, from, tag int, b Buffer) (*Request, error) {
	return g.start(ctx, tagged.Spec{Kind: tagged.Receive, Peer: from, Tag: tag, Buffer: b.impl})
}

func (g *Group) prepare(s tagged.Spec) (*Request, error) {
	if err := g.comm.Check(&s); err != nil {
		return nil, failed(err, describe(&s))
	}
	return &Request{g.comm.Prepare(s)}, nil
}

func (g *Group) start(ctx context.Context, s tagged.Spec) (*Request, error) {
	r, err := g.prepare(s)
	if err == nil {
		err = r.Start(ctx)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Start begins a transfer, which ctx governs to its end. It never waits. If it
// returns an error there is no new transfer: [ferry.ErrActive] means that the
// previous one is still going.
//
// After ctx has ended, call Wait or Close to be sure that a send has been
// withdrawn. Until then a receive may match it, and fail with
// [ferry.ErrRevoked].
func (r *Request) Start(ctx context.Context) error {
	if err := r.op.Start(ctx); err != nil {
		return failed(err, describe(&r.op.Spec))
	}
	return nil
}

// Wait returns the outcome of the transfer that is current when it is called.
// If the request has never been started it returns at once, with no error.
func (r *Request) Wait() (Status, error) { return outcome(&r.op.Spec, r.op.Wait()) }

// Poll reports whether the latest transfer is done, in which case Wait returns
// at once with the same error.
func (r *Request) Poll() (done bool, err error) {
	result, done := r.op.Poll()
	_, err = outcome(&r.op.Spec, result)
	return done, err
}

// Done returns a channel that is closed when the current transfer is done.
func (r *Request) Done() <-chan struct{} { return r.op.Done() }

// OnDone has callback called with the outcome of each transfer that ends from
// now on, so set it before Start. Nil removes it. A request's calls are made in
// order, one at a time, on a goroutine that holds nothing up. The transfer is
// over by then, so the callback may restart or close the request, or do
// anything else.
func (r *Request) OnDone(callback func(Status, error)) {
	if callback == nil {
		r.op.OnDone(nil)
		return
	}
	r.op.OnDone(func(result tagged.Result) { callback(outcome(&r.op.Spec, result)) })
}

// Close ends a transfer with [ferry.ErrClosed], and returns once its buffer is
// no longer touched. It does not wait for callbacks.
func (r *Request) Close() error {
	r.op.Close()
	return nil
}

package ferry

import (
	"context"
	"fmt"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/engine"
)

// CopyOptions holds the settings of one transfer.
type CopyOptions struct {
	// Notify, if it is not nil, is delivered to the remote side once every byte is in place, and the transfer
	// succeeds only once it is queued there: see [Peer.Notify]. It is copied before Start returns. On a
	// local copy it is [ErrRange].
	//
	// A read does not wait a second round trip for one of up to 1,024 bytes. It succeeds once that has been sent with
	// room set aside for it, and it then arrives unless the peer is lost.
	Notify []byte
	// After, if it is not nil, holds the transfer back: it touches neither list until the gate opens. Start does
	// not wait for that, and the transfer can be cancelled or closed meanwhile. Its notification keeps its
	// place, so later ones to that peer wait too.
	After Gate
}

// A Gate is something that a transfer waits for. Package store/cuda has those of a GPU's streams and events.
type Gate interface {
	// Mark is called by Start or Copy for each transfer that begins, and must not block. It records what the transfer is to
	// wait for, such as the work that has been queued so far, and returns nil if there is nothing.
	//
	// Otherwise wait is called exactly once, on any goroutine. It returns nil when the transfer may go on, and
	// promptly once its context has ended. An error fails the transfer.
	Mark() (wait func(context.Context) error)
}

// Copy copies src to dst, and returns once every byte is in place.
//
// The lists hold the same number of bytes, which may be none, but their pieces need not line up. At most
// one of them is remote. Anything else is [ErrRange], before any byte moves, and a list of more than 2^28
// pieces is [ErrLimit]. Where dst overlaps itself or src, the bytes there are unspecified.
//
// Once Copy returns, for any reason, Ferry no longer touches the local memory. After a failure the bytes
// of dst are unspecified.
func (a *Agent) Copy(ctx context.Context, dst, src List, opts CopyOptions) error {
	if err := a.impl.CopyAfter(ctx, opts.After, dst.list(), src.list(), opts.Notify); err != nil {
		return fmt.Errorf("ferry: %w", err)
	}
	return nil
}

// A Request is a prepared copy, which can be started again and again. Unless it involves a store or a
// mapping, that allocates nothing. One that has never been started counts as done, with no error.
type Request struct {
	impl *engine.Request
	requestHook
}

type requestHook = hook.To[*engine.Request]

// Prepare checks a copy as [Agent.Copy] does, and returns it without starting it.
func (a *Agent) Prepare(dst, src List) (*Request, error) {
	impl, err := a.impl.Prepare(dst.list(), src.list())
	if err != nil {
		return nil, failed(err, "prepare a copy")
	}
	return &Request{impl, hook.New(impl)}, nil
}

// Start begins a transfer, and returns without doing the work of a large one. ctx governs the whole transfer, and
// the error of one that it ends matches ctx.Err().
//
// The request may be started again as soon as it is seen to be done. Until then, Start gives [ErrActive].
// If a transfer cannot begin for another reason, Wait reports that error too.
func (r *Request) Start(ctx context.Context, opts CopyOptions) error {
	return r.named(r.impl.StartAfter(ctx, opts.After, opts.Notify))
}

// Wait returns the result of the transfer that is current when it is called, or of the latest. Once it returns,
// for any reason, Ferry no longer touches the request's local memory.
func (r *Request) Wait() error { return r.named(r.impl.Wait()) }

// Poll reports whether the latest transfer is done, as Wait would, and if so its result.
func (r *Request) Poll() (done bool, err error) {
	done, err = r.impl.Poll()
	return done, r.named(err)
}

// Done returns a channel that is closed when the current transfer is done. Each transfer has its own.
func (r *Request) Done() <-chan struct{} { return r.impl.Done() }

// Stats describes one transfer of a request.
type Stats struct {
	// Path is what moves the bytes: "shm", "tcp", "rdma", "fabric" or "ucx" to a peer, and otherwise "cuda",
	// "file" or "s3" for Ferry's stores, a store.Provider's own Path, and "local" for the rest. Once a transfer has
	// succeeded by a mapping, it is "mapped" for host memory and "cuda" for a GPU's. It is "gds" once GPUDirect Storage
	// has moved every byte. Later releases may add more.
	Path string
	// Bytes is how many are known to be in place, or have been accepted as parts of an upload. It grows
	// while the transfer goes on.
	Bytes int64
	// Duration is the time from Start until the transfer was done, or until now.
	Duration time.Duration
}

// Stats describes the latest transfer.
func (r *Request) Stats() Stats { return Stats(r.impl.Stats()) }

// Fallback returns why some bytes of the latest transfer went through an intermediate buffer, though the link has
// RDMA, the peer's share is Mappable, or a file uses GPUDirect Storage. It is nil if none did, and for every other copy,
// such as one that a mapping would not speed up.
func (r *Request) Fallback() error { return r.impl.Fallback() }

// Close cancels the current transfer, which gives [ErrClosed], and waits until its memory is released. Start
// then gives ErrClosed too.
func (r *Request) Close() error {
	r.impl.Close()
	return nil
}

func (r *Request) named(err error) error {
	if err != nil {
		return failed(err, "%v", r.impl)
	}
	return nil
}

package nixl

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/engine"
)

const (
	// Post polls a transfer of up to maxSmall bytes for postWait, so that its caller mostly need not.
	maxSmall = 128 << 10
	postWait = 20 * time.Microsecond
	// After a wait in vain no post waits for this long. So a batch of posts on a long link loses a tenth at most.
	postWaitPause = 10 * postWait

	// A caller that spins, or polls straight after its post, moves the bytes itself for up to helpFor. A transfer of minLong
	// bytes or more is left to the background from the start.
	straightAfter = 20 * time.Microsecond
	helpFor       = 200 * time.Microsecond
	minLong       = 16 << 20
	// A caller that spins would then take a core from a transfer of minSleep bytes or more. So it sleeps for as long as
	// that would take at 2 GB/s, up to maxSleep.
	minSleep = 1 << 20
	maxSleep = 8 * time.Millisecond
)

// ErrNotPosted is the error of asking about a transfer before its first post.
var ErrNotPosted = errors.New("the transfer has not been posted")

// A StatusCache keeps the result of polling one transfer, for a caller that can read it faster than it can call.
type StatusCache interface {
	engine.Watcher
	// Succeeded holds until the next call of Ready.
	Succeeded()
}

// TransferOptions describe a transfer beyond its lists.
type TransferOptions struct {
	Write bool
	// ToSelf says that the remote side is this agent's, and Storage that it is not memory.
	ToSelf, Storage bool
	// Message is the notification, unless it is empty. It is copied.
	Message []byte
}

// A Transfer is NIXL's transfer request. It can be posted again once it has ended. Its methods are safe for concurrent use.
type Transfer struct {
	agent           *Agent
	request         *ferry.Request
	size            int64
	pairs           int
	toSelf, storage bool

	// These two are durations, of the latest post. The first is by [clock.Now], and is zero until there has been one.
	began, postTook atomic.Int64

	mu        sync.Mutex
	message   []byte
	succeeded bool
}

// NewTransfer checks lists whose pieces must pair up.
func (a *Agent) NewTransfer(local, remote ferry.List, options TransferOptions) (*Transfer, error) {
	dst, src := local, remote
	if options.Write {
		dst, src = remote, local
	}
	request, err := a.Prepare(dst, src)
	if err != nil {
		return nil, err
	}
	t := &Transfer{agent: a, request: request, size: local.Size(), pairs: local.Len(), toSelf: options.ToSelf, storage: options.Storage}
	if len(options.Message) > 0 {
		t.message = bytes.Clone(options.Message)
	}
	return t, nil
}

// Size returns the bytes that each post moves.
func (t *Transfer) Size() int64 { return t.size }

// Post starts the transfer, and reports whether it has succeeded already. A failure after the start is left to Poll.
// A message that is not empty replaces the earlier one.
func (t *Transfer) Post(message []byte, cache StatusCache) (succeeded bool, err error) {
	began := clock.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(message) > 0 {
		message = bytes.Clone(message)
	} else {
		message = t.message
	}
	if message != nil && t.storage {
		return false, errors.New("storage has no notifications")
	}
	if t.began.Load() != 0 {
		if done, _ := t.poll(cache); !done {
			return false, errs.New(errs.ErrActive, "the transfer is still in progress")
		}
	}
	t.succeeded = false
	cache.Ready()
	var options ferry.CopyOptions
	if !t.toSelf {
		options.Notify = message
	}
	if err := t.request.Start(context.Background(), options); err != nil {
		return false, err
	}
	t.message = message
	t.began.Store(int64(began))
	if t.size <= maxSmall {
		t.awaitSmall(began)
		_, _ = t.poll(cache)
	}
	t.postTook.Store(int64(clock.Now() - began))
	return t.succeeded, nil
}

func (t *Transfer) awaitSmall(began time.Duration) {
	resume := &t.agent.postWaitsResume
	if began < time.Duration(resume.Load()) {
		return
	}
	if done, _ := hook.Follow(t.request).PollFor(postWait); !done {
		resume.Store(int64(clock.Now() + postWaitPause))
	}
}

// Poll reports whether the latest post has ended, and if so its result. It may take a while if the caller is spinning,
// that is, has nothing else to do.
func (t *Transfer) Poll(spinning bool, cache StatusCache) (done bool, err error) {
	began := time.Duration(t.began.Load())
	if began == 0 {
		return true, ErrNotPosted
	}
	age := clock.Now() - began
	if t.size < minLong && (spinning || age-time.Duration(t.postTook.Load()) < straightAfter) {
		done, _ = hook.Follow(t.request).PollFor(age + helpFor)
	}
	if !done && spinning && t.size >= minSleep {
		select {
		case <-t.request.Done():
		case <-time.After(min(time.Duration(t.size/2), maxSleep)):
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	done, err = t.poll(cache)
	if !done {
		hook.Follow(t.request).Watch(cache)
	}
	return done, err
}

// poll makes a little progress. The caller holds the lock.
func (t *Transfer) poll(cache StatusCache) (done bool, err error) {
	if t.succeeded {
		cache.Succeeded() // again, since another transfer may have taken its place
		return true, nil
	}
	done, err = t.request.Poll()
	switch {
	case !done:
		return false, nil
	case errors.Is(err, ferry.ErrRevoked) || errors.Is(err, ferry.ErrPeerLost):
		// These two become nixlRemoteDisconnectError, which tells an engine that no more bytes can arrive.
		if hook.Follow(t.request).WritesPending() {
			return false, nil
		}
	case err == nil && t.toSelf && t.message != nil:
		err = t.agent.notifySelf(t.message)
	}
	if err == nil {
		t.succeeded = true
		cache.Succeeded()
		// This is no warning, since many reasons are routine, such as a small write that goes with its notification.
		if why := t.request.Fallback(); t.agent.fallbacks.IsNew(why) {
			t.agent.log.Info("a transfer was not all zero-copy", "bytes", t.size, "reason", why)
		}
	}
	return true, err
}

// Telemetry describes a transfer's latest post.
type Telemetry struct {
	// Began is by [clock.Now].
	Began time.Duration
	// PostTook is how long Post did, and Took how long the transfer has so far.
	PostTook, Took time.Duration
	Bytes          int64
	Pairs          int
}

// Telemetry never waits. It fails only before the first post.
func (t *Transfer) Telemetry() (Telemetry, error) {
	began, postTook := time.Duration(t.began.Load()), time.Duration(t.postTook.Load())
	if began == 0 {
		return Telemetry{}, ErrNotPosted
	}
	return Telemetry{began, postTook, max(t.request.Stats().Duration, postTook), t.size, t.pairs}, nil
}

// Close cancels a post that has not ended, and waits until its memory is released.
func (t *Transfer) Close() error { return t.request.Close() }

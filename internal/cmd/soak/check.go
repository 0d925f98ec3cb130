package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/pprof"
	"strings"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry"
)

var guarantees = map[int]string{
	1: "done means done",
	2: "returned means released",
	3: "closed means closed",
	4: "any order of closing is safe",
	5: "a notification follows its data, at most once",
	6: "nothing hangs on a peer",
}

func violation(guarantee int, format string, args ...any) error {
	return fmt.Errorf("guarantee %d (%s): %s", guarantee, guarantees[guarantee], fmt.Sprintf(format, args...))
}

// dying is never unlocked, so that a worker tells of its first failure only.
var dying sync.Mutex

// check ends the worker if there is an error.
func check(err error) {
	if err != nil {
		dying.Lock()
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// watch ends the worker with every stack, unless the function that it returns is called in time.
func (w *worker) watch(what string) (done func() bool) {
	limit := w.patience()
	return time.AfterFunc(limit, func() {
		check(violation(6, "%s has taken more than %v\n\n%s", what, limit, stacks()))
	}).Stop
}

func stacks() string {
	var text strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&text, 2)
	return text.String()
}

// protocolViolation marks a peer that was dropped for what it sent. The public API has no kind for that,
// and no fault here alters a byte, so it must not pass as an ordinary loss.
const protocolViolation = "protocol violation"

// kindOf returns the kind of a failure, if that is ErrPeerLost or one of the others that are expected.
func kindOf(err error, expected ...error) (kind, unexpected error) {
	for _, kind := range append(expected, ferry.ErrPeerLost) {
		if errors.Is(err, kind) && !strings.Contains(err.Error(), protocolViolation) {
			return kind, nil
		}
	}
	return nil, fmt.Errorf("an error of an unexpected kind: %w", err)
}

// A peerSince is a peer from some moment on. Its Done stays closed though the
// peer comes back.
type peerSince struct {
	*ferry.Peer
	done <-chan struct{}
}

func peerFromNow(peer *ferry.Peer) peerSince { return peerSince{peer, peer.Done()} }

func (c peerSince) Done() <-chan struct{} { return c.done }

// failed reports whether a call did, and counts it or ends the worker. No fault here breaks enough links in a row
// to fail a call, so ErrPeerLost passes only if the peer has been lost.
func (w *worker) failed(err error, peer peerSince, expected ...error) bool {
	if err == nil {
		return false
	}
	if w.ctx.Err() != nil {
		expected = append(expected, context.Canceled)
	}
	if peer.Err() != nil {
		expected = append(expected, ferry.ErrClosed) // see closePeer
	}
	kind := must(kindOf(err, expected...))
	if errors.Is(kind, ferry.ErrPeerLost) {
		select {
		case <-peer.Done():
		case <-w.ctx.Done():
		case <-time.After(w.command().PeerTimeout):
			check(fmt.Errorf("a call failed, though its peer was not lost: %w", err))
		}
	}
	w.add("failures: "+kind.Error(), 1)
	return true
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

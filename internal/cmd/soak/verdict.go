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

func broke(guarantee int, format string, args ...any) error {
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
	limit := patience(w.order().PeerTimeout)
	return time.AfterFunc(limit, func() {
		var stacks strings.Builder
		_ = pprof.Lookup("goroutine").WriteTo(&stacks, 2)
		check(broke(6, "%s has taken more than %v\n\n%s", what, limit, &stacks))
	}).Stop
}

// protocolBreach marks a peer that was dropped for what it sent. The public API has no kind for that,
// and no fault here alters a byte, so it must not pass as an ordinary loss.
const protocolBreach = "protocol violation"

// kindOf returns the kind of a failure, if that is ErrPeerLost or one of the others that are expected.
func kindOf(err error, expected ...error) (kind, unexpected error) {
	for _, kind := range append(expected, ferry.ErrPeerLost) {
		if errors.Is(err, kind) && !strings.Contains(err.Error(), protocolBreach) {
			return kind, nil
		}
	}
	return nil, fmt.Errorf("an error of an unexpected kind: %w", err)
}

// failed reports whether a call did, and counts it or ends the worker. peer is nil for Connect.
func (w *worker) failed(err error, peer *ferry.Peer, expected ...error) bool {
	if err == nil {
		return false
	}
	if w.ctx.Err() != nil {
		expected = append(expected, context.Canceled)
	}
	if peer != nil && peer.Err() != nil {
		expected = append(expected, ferry.ErrClosed) // see hangUp
	}
	w.add("failures: "+must(kindOf(err, expected...)).Error(), 1)
	return true
}

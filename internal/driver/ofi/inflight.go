package ofi

import (
	"time"

	"github.com/ferry-xfer/ferry/internal/nic"
)

const contextSize = 8 * uintptr(len(context2{}))

// inFlight holds a queue's operations that have started and not completed.
type inFlight struct {
	contexts     []context2 // one for each operation
	postOf       []uint16   // by context
	posts        []post
	freeContexts []uint16
	freePosts    []uint16

	err          error // the first
	wasFull      bool  // room, at the last start
	refused      bool  // by the provider, which need not say when it has room again
	freed        bool  // some room, since it was lacked
	refusedSince time.Duration

	// The arguments of C calls live here, so that nothing is allocated.
	args        [3]uintptr
	message     msgRMA
	target      rmaIov
	pieces      [maxSegments]iovec
	descriptors [maxSegments]uintptr
	entries     [64]cqEntry
	eqEntry     eqErrEntry
	waitFor     uintptr
}

// A post counts its operations, which complete in any order.
type post struct {
	id      uint32
	pending int32
}

func newInFlight(depth int) inFlight {
	f := inFlight{contexts: make([]context2, depth), postOf: make([]uint16, depth), posts: make([]post, depth)}
	for i := range uint16(depth) {
		f.freeContexts, f.freePosts = append(f.freeContexts, i), append(f.freePosts, i)
	}
	return f
}

func (f *inFlight) busy() bool { return len(f.freeContexts) < len(f.contexts) }

func (f *inFlight) nextContext() uintptr {
	return address(&f.contexts[f.freeContexts[len(f.freeContexts)-1]])
}

// takeContext gives the next context to a post.
func (f *inFlight) takeContext(post uint16) {
	last := len(f.freeContexts) - 1
	f.postOf[f.freeContexts[last]], f.freeContexts = post, f.freeContexts[:last]
}

func (f *inFlight) call(function, a, b, c uintptr) int {
	f.args = [3]uintptr{a, b, c}
	return call(function, f.args[:]...)
}

func (f *inFlight) fail(err error) error {
	f.err = err
	return err
}

// complete goes by the context first, since some providers also flag the sender's completion of a signal.
func (f *inFlight) complete(entry *cqEntry) (_ nic.Event, ok bool) {
	context := (entry.opContext - address(&f.contexts[0])) / contextSize
	if context >= uintptr(len(f.contexts)) {
		return nic.Event{Kind: nic.Signalled, Number: uint32(entry.data)}, entry.flags&fiRemoteCQData != 0
	}
	f.freeContexts, f.freed, f.refusedSince = append(f.freeContexts, uint16(context)), true, 0
	index := f.postOf[context]
	post := &f.posts[index]
	post.pending--
	if post.pending > 0 {
		return nic.Event{}, false
	}
	f.freePosts = append(f.freePosts, index)
	return nic.Event{Kind: nic.Done, Number: post.id}, true
}

// Package counters keeps an agent's plain counters, for package metrics to report.
//
// What happens often is counted where it happens, in a [Runs] or a word that no other core writes, and is
// moved to the agent's [Ledger] when someone asks or its keeper goes away. What is rare goes there directly.
// A ledger is only added to, and only it is reported, so no counter can go back.
package counters

import (
	"sync"
	"time"
)

// LocalPath is the path of a copy from memory to memory.
const LocalPath = "local"

// A Set holds one agent's totals. The zero value is ready. Its methods may be called under any lock.
type Set struct {
	mu     sync.Mutex
	totals Totals

	// A local copy has no peer to keep its counts, and is too quick for all cores to share one lock.
	local [16]struct {
		mu   sync.Mutex
		runs Transfers
		_    [64]byte // keeps the next off this cache line
	}
}

// Succeed counts a run.
func (l *Set) Succeed(key Key, bytes int64, took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.totals.Started.At(key).Succeeded.Add(bytes, took)
}

// SucceedLocally counts a copy on LocalPath. Callers with different stripes seldom meet.
func (l *Set) SucceedLocally(stripe uint8, bytes int64, took time.Duration) {
	s := &l.local[int(stripe)%len(l.local)]
	s.mu.Lock()
	s.runs.Add(bytes, took)
	s.mu.Unlock()
}

// Fail counts a run that ended with err, after some bytes had landed.
func (l *Set) Fail(key Key, bytes int64, err error) {
	kind := kindOf(err)
	l.mu.Lock()
	defer l.mu.Unlock()
	started := l.totals.Started.At(key)
	started.Failed[kind]++
	started.FailedBytes += uint64(bytes)
}

// Merge empties runs into the ledger. The caller holds the lock that guards them.
func (l *Set) Merge(key Key, runs *Transfers) {
	if *runs == (Transfers{}) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.totals.Started.At(key).Succeeded.merge(runs)
	*runs = Transfers{}
}

// Serve counts bytes that peers have read or written.
func (l *Set) Serve(key Key, bytes uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.totals.Served.At(key).Bytes += bytes
}

// Refuse counts a peer's request for some bytes that was answered with err.
func (l *Set) Refuse(key Key, bytes int64, err error) {
	kind := kindOf(err)
	l.mu.Lock()
	defer l.mu.Unlock()
	served := l.totals.Served.At(key)
	served.Refused[kind]++
	served.RefusedBytes += uint64(bytes)
}

// Link counts a new link to a peer.
func (l *Set) Link(path string, fallback bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	peers := l.totals.Peers.At(path) // made in any case, so that its gauge ends at zero and does not vanish
	if fallback {
		peers.Fallbacks++
	}
}

// Lose counts a peer that this agent did not close.
func (l *Set) Lose(path string, saidGoodbye bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if peers := l.totals.Peers.At(path); saidGoodbye {
		peers.Left++
	} else {
		peers.Failed++
	}
}

// BeginShare counts a new share.
func (l *Set) BeginShare() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.totals.Shares++
}

// EndShare counts one that has expired, or else been revoked.
func (l *Set) EndShare(expired bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.totals.Shares--
	if expired {
		l.totals.Expiries++
	} else {
		l.totals.Revocations++
	}
}

// Totals returns a copy, in which live peers and regions are left for the caller to count.
func (l *Set) Totals() Totals {
	for i := range l.local {
		s := &l.local[i]
		s.mu.Lock()
		l.Merge(Key{LocalPath, Copy}, &s.runs)
		s.mu.Unlock()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.totals
	t.Started, t.Served, t.Peers = t.Started.clone(), t.Served.clone(), t.Peers.clone()
	return t
}

// Package counters keeps an agent's plain counters, for package metrics to report.
//
// What happens often is counted where it happens, in a [Transfers] or a word that no other core writes, and is
// merged into the agent's [Set] when someone asks or its owner goes away. What is rare goes there directly.
// A set is only added to, and only it is reported, so no counter can go back.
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
		mu        sync.Mutex
		transfers Transfers
		_         [64]byte // keeps the next off this cache line
	}
}

// AddTransfer counts a transfer.
func (c *Set) AddTransfer(key Key, bytes int64, took time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.totals.Started.At(key).Succeeded.Add(bytes, took)
}

// AddLocalTransfer counts a copy on LocalPath. Callers with different shards seldom contend.
func (c *Set) AddLocalTransfer(shard uint8, bytes int64, took time.Duration) {
	s := &c.local[int(shard)%len(c.local)]
	s.mu.Lock()
	s.transfers.Add(bytes, took)
	s.mu.Unlock()
}

// AddFailure counts a transfer that ended with err, after some bytes had completed.
func (c *Set) AddFailure(key Key, bytes int64, err error) {
	kind := kindOf(err)
	c.mu.Lock()
	defer c.mu.Unlock()
	started := c.totals.Started.At(key)
	started.Failed[kind]++
	started.FailedBytes += uint64(bytes)
}

// Merge empties transfers into the set. The caller holds the lock that guards them.
func (c *Set) Merge(key Key, transfers *Transfers) {
	if *transfers == (Transfers{}) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.totals.Started.At(key).Succeeded.merge(transfers)
	*transfers = Transfers{}
}

// AddServed counts bytes that peers have read or written.
func (c *Set) AddServed(key Key, bytes uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.totals.Served.At(key).Bytes += bytes
}

// AddRefused counts a peer's request for some bytes that was answered with err.
func (c *Set) AddRefused(key Key, bytes int64, err error) {
	kind := kindOf(err)
	c.mu.Lock()
	defer c.mu.Unlock()
	served := c.totals.Served.At(key)
	served.Refused[kind]++
	served.RefusedBytes += uint64(bytes)
}

// AddLink counts a new link to a peer.
func (c *Set) AddLink(path string, fallback bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	peers := c.totals.Peers.At(path) // made in any case, so that its gauge ends at zero and does not vanish
	if fallback {
		peers.Fallbacks++
	}
}

// AddLostPeer counts a peer that this agent did not close.
func (c *Set) AddLostPeer(path string, saidGoodbye bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if peers := c.totals.Peers.At(path); saidGoodbye {
		peers.Left++
	} else {
		peers.Failed++
	}
}

// BeginShare counts a new share.
func (c *Set) BeginShare() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.totals.Shares++
}

// EndShare counts one that has expired, or else been revoked.
func (c *Set) EndShare(expired bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.totals.Shares--
	if expired {
		c.totals.Expiries++
	} else {
		c.totals.Revocations++
	}
}

// Totals returns a copy, in which live peers and regions are left for the caller to count.
func (c *Set) Totals() Totals {
	for i := range c.local {
		s := &c.local[i]
		s.mu.Lock()
		c.Merge(Key{LocalPath, Copy}, &s.transfers)
		s.mu.Unlock()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.totals
	t.Started, t.Served, t.Peers = t.Started.clone(), t.Served.clone(), t.Peers.clone()
	return t
}

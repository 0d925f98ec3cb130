package engine

import (
	"errors"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/engine/counters"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file feeds the agent's counters. A small copy pays a few plain adds under its peer's lock, and at the
// owner one add to a word of its lane, after the reply has been sent.

// operations names the kinds of request that are counted.
var operations = [kindQuery]counters.Operation{
	kindLocal: counters.Copy, kindWrite: counters.Write, kindRead: counters.Read, kindNotify: counters.Notify,
}

// peerTransfers holds a peer's successes on its present path until they are merged into the agent's counters, by kind
// from kindWrite.
type peerTransfers [kindQuery - kindWrite]counters.Transfers

// count is called under the request's lock, as a transfer ends or fails to begin.
func (r *Request) count() {
	if r.nested || r.kind == kindQuery {
		return
	}
	p, bytes := r.peer, r.completed
	if r.kind == kindNotify && r.err == nil {
		bytes = int64(len(r.notification))
	}
	if p != nil && p.err == nil && r.err == nil {
		p.succeeded[r.kind-kindWrite].Add(bytes, r.took)
		return
	}
	set, key := &r.agent.counters, counters.Key{Path: r.plan.Path, Operation: operations[r.kind]}
	if p != nil {
		key.Path = p.attrs.Path
	} else if r.err == nil {
		key.Path = r.path
	}
	switch {
	case r.err != nil:
		set.AddFailure(key, bytes, r.err)
	case p == nil && key.Path == counters.LocalPath:
		set.AddLocalTransfer(r.shard, bytes, r.took)
	default: // a store's copy, or one that outlived its peer
		set.AddTransfer(key, bytes, r.took)
	}
}

// mergeTransfers is called under the peer's lock: for a scrape, before its path changes, and as it ends.
func (p *Peer) mergeTransfers() {
	for i := range p.succeeded {
		p.agent.counters.Merge(counters.Key{Path: p.attrs.Path, Operation: operations[kindWrite+kind(i)]}, &p.succeeded[i])
	}
}

// countEnd is called under the peer's lock, once its err is set.
func (p *Peer) countEnd() {
	p.mergeTransfers()
	if errors.Is(p.err, errs.ErrPeerLost) {
		p.agent.counters.AddLostPeer(p.attrs.Path, errors.Is(p.err, errGoodbye))
	}
}

// A servedOp is what an answer counts as. The zero value counts as nothing.
type servedOp struct {
	op    wire.Op // OpRead, OpWrite or OpOpen
	bytes int64
}

// servedRead leaves out the reads that a delegated write causes, whose bytes count as this agent's own write, and those
// of layouts.
func (r *responder) servedRead(a *answer) servedOp {
	if len(a.wanted) > 0 {
		if s := r.findShare(a.wanted[0].Share); s != nil && (s.nested || s.inLayout(a.wanted[0])) {
			return servedOp{}
		}
	}
	return servedOp{wire.OpRead, int64(a.size)}
}

func (r *responder) count(a *answer) {
	switch e := a.op; {
	case a.err != nil:
		if op, counted := servedOperations[e.op]; counted {
			r.lane.peer.agent.counters.AddRefused(counters.Key{Path: r.lane.link.Path, Operation: op}, e.bytes, a.err)
		}
	case e.op == wire.OpWrite:
		r.bytesWritten.Add(uint64(e.bytes))
	case e.op == wire.OpRead:
		r.bytesRead.Add(uint64(e.bytes))
	}
}

var servedOperations = map[wire.Op]counters.Operation{
	wire.OpRead: counters.Read, wire.OpWrite: counters.Write, wire.OpOpen: counters.Open,
}

// mergeServed is called for a scrape, and once the link has stopped.
func (k *link) mergeServed() {
	merge := func(op counters.Operation, bytes *atomic.Uint64) {
		if bytes.Load() != 0 {
			k.peer.agent.counters.AddServed(counters.Key{Path: k.Path, Operation: op}, bytes.Swap(0))
		}
	}
	for _, l := range k.lanes() {
		merge(counters.Read, &l.responder.bytesRead)
		merge(counters.Write, &l.responder.bytesWritten)
	}
}

// mergeCounters brings the agent's counters up to date with a peer.
func (p *Peer) mergeCounters() (path string, live bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mergeTransfers()
	if p.link != nil {
		p.link.mergeServed()
	}
	return p.attrs.Path, p.err == nil
}

// Totals returns the agent's counters, even once it has closed. It holds no lock for more than one peer's
// worth of work.
func (a *Agent) Totals() counters.Totals {
	live := make(map[string]int)
	a.mu.Lock()
	for _, p := range a.peers { // a map may change between the steps of a range
		a.mu.Unlock()
		if path, ok := p.mergeCounters(); ok {
			live[path]++
		}
		a.mu.Lock()
	}
	regions := len(a.regions)
	a.mu.Unlock()

	totals := a.counters.Totals()
	totals.Regions = regions
	for path, n := range live {
		totals.Peers.At(path).Live = n
	}
	for _, t := range a.config.Transports {
		totals.ExpectTransport(t.Name())
	}
	for _, path := range []string{counters.LocalPath, "file", "s3"} {
		totals.ExpectLocal(path)
	}
	return totals
}

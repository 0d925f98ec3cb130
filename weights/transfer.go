package weights

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/digest"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/weights/shard"
)

const (
	// window is how many batches are in flight, so that a link does not idle between two.
	window   = 2
	maxBatch = 16 << 20
	// A relay passes a batch on only when it has landed, so each adds a window's time to the chain. batchesPerRelay keeps the sum a small
	// part of the whole.
	batchesPerRelay = 32
)

// A transfer fills the landing replica from one supply, in order, so that what has landed is one range that others can read.
type transfer struct {
	*fetch
	supply
	version stamp
	batch   int64
	// missing has the chunks that have yet to land. Those before cursor are under the subscriber's lock.
	missing []bool
	next    int // the first of them

	cutting sync.Mutex
	cursor  int // the first chunk that is in no batch yet
}

func (f *fetch) transfer(ctx context.Context, r route) error {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	t := &transfer{fetch: f, supply: supply{giveUp: giveUp}, version: r.version}
	defer t.closeSources()
	if f.landing.kept { // it is likely to keep some again, and the relays of a chain should not check one after another
		f.check(ctx)
	}
	err := f.open(ctx, r, &t.supply)
	if err == nil {
		err = t.begin(ctx)
	}
	if err == nil {
		err = parallel.Each(ctx, window, parallel.Range(window), t.copyBatches)
	}
	if errors.Is(err, context.Canceled) {
		return cmp.Or(context.Cause(ctx), err)
	} else if err != nil {
		return err
	}
	if err := f.finish(f.landing, r.version); err != nil {
		return errs.Permanent(err)
	}
	return nil
}

// begin finds the chunks that are missing, and gives up the version that the replica held.
func (t *transfer) begin(ctx context.Context) error {
	r, v := t.landing, t.version
	changed := t.changed(r.memory)
	first := 0
	for first < len(changed) && !r.lacks(first, v, changed[first]) {
		first++
	}
	if t.upstream != nil && first < len(changed) { // so that the old version is not given up for a relay that has nothing
		if _, _, err := t.awaitLanded(ctx, t.upstream, r.cuts[first+1]); err != nil {
			return err
		}
	}
	r.kept = t.skipsAny(changed)
	if r.kept {
		t.check(ctx)
	}
	key, err := digest.NewKey(v.Run)
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}

	t.checking.Lock()
	defer t.checking.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.moved && r.stale {
		return errs.Permanent(errInvalidated)
	}
	if r.relay == nil || r.relay.version != v {
		if err := t.startRelay(r, v, historyOf(r.memory, changed)); err != nil {
			return errs.Permanent(err)
		}
	}
	t.moved, t.torn = true, t.torn || r == t.tensors
	t.missing = make([]bool, len(changed))
	for i := range changed {
		// A chunk that is skipped counts as the version's from now on, so that no other supply has it written under a reader.
		t.missing[i] = r.stale || r.lacks(i, v, changed[i])
		if !t.missing[i] {
			r.held[i] = v.Step
		} else if r.stale || r.run != v.Run {
			r.forget(i)
		}
	}
	r.run, r.key, r.stale = v.Run, key, false
	t.batch = maxBatch
	if relays := int64(t.offer.Replicas - 1); relays > 0 {
		t.batch = min(maxBatch, r.size()/(relays*batchesPerRelay))
	}
	t.advance()
	return nil
}

func (f *fetch) check(ctx context.Context) {
	if !f.checked {
		f.checkTensors(ctx, true)
		f.checked = ctx.Err() == nil
	}
}

func (t *transfer) skipsAny(changed []int64) bool {
	for i, step := range changed {
		if !t.landing.lacks(i, t.version, step) {
			return true
		}
	}
	return false
}

func (t *transfer) copyBatches(ctx context.Context, _ int) error {
	for {
		batch, err := t.cut(ctx)
		if err != nil || len(batch) == 0 {
			return err
		} else if err := t.copyBatch(ctx, batch); err != nil {
			return err
		}
	}
}

// cut returns the next missing chunks, as soon as the source has one, or none at the end.
func (t *transfer) cut(ctx context.Context) (batch []int, err error) {
	t.cutting.Lock()
	defer t.cutting.Unlock()
	cuts, landed := t.landing.cuts, t.landing.size()
	for t.cursor < len(t.missing) && !t.missing[t.cursor] {
		t.cursor++
	}
	if t.upstream != nil && t.cursor < len(t.missing) {
		_, landed, err = t.awaitLanded(ctx, t.upstream, cuts[t.cursor+1])
		if err != nil {
			return nil, err
		}
	}
	for size := int64(0); t.cursor < len(t.missing) && cuts[t.cursor+1] <= landed && size < max(t.batch, minChunk); t.cursor++ {
		if t.missing[t.cursor] {
			batch, size = append(batch, t.cursor), size+cuts[t.cursor+1]-cuts[t.cursor]
		}
	}
	return batch, nil
}

// copyBatch makes one copy from each source.
func (t *transfer) copyBatch(ctx context.Context, batch []int) error {
	r := t.landing
	reads := make(map[int]shard.Read)
	var size int64
	for rest := batch; len(rest) > 0; {
		adjacent := 1
		for adjacent < len(rest) && rest[adjacent] == rest[0]+adjacent {
			adjacent++
		}
		off, n := r.extent(rest[0], rest[0]+adjacent)
		for _, read := range t.reads(off, n) {
			sum := reads[read.Source]
			reads[read.Source] = shard.Read{Source: read.Source, Src: append(sum.Src, read.Src...), Dst: append(sum.Dst, read.Dst...)}
		}
		rest, size = rest[adjacent:], size+n
	}
	for _, chunk := range batch {
		r.forget(chunk)
	}
	var theirs digests
	err := together(ctx, func(ctx context.Context) (err error) {
		theirs, err = t.readDigests(ctx, batch[0], batch[len(batch)-1]+1)
		return err
	}, func(ctx context.Context) error {
		return parallel.Each(ctx, maxSources, maps.Values(reads), func(ctx context.Context, read shard.Read) error {
			return t.copy(ctx, listOf(read.Dst, r.buffers...), listOf(read.Src, t.sources[read.Source].bytes))
		})
	})
	if err != nil {
		return err
	} else if err := t.hash(ctx, batch, theirs); err != nil {
		return err
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	for _, chunk := range batch {
		r.held[chunk], t.missing[chunk] = t.version.Step, false
	}
	t.result.Bytes += size
	if t.fromRanks {
		t.result.PublisherBytes += size
		t.status.PublisherBytes += size
	}
	if r.stale {
		return errs.Permanent(errInvalidated)
	}
	t.advance()
	return nil
}

// readDigests returns the relay's digests of chunks i to j-1. Other sources have none.
func (t *transfer) readDigests(ctx context.Context, i, j int) (digests, error) {
	theirs := make(digests, (j-i)*digest.Size)
	if t.upstream == nil {
		return theirs, nil
	}
	return theirs, readInto(ctx, t.agent, theirs, t.sources[0].digests.Range(int64(i)*digest.Size, int64(len(theirs))))
}

// hash records the digests of a batch that has landed. They must be the relay's, whose application may have changed the bytes meanwhile.
func (t *transfer) hash(ctx context.Context, batch []int, theirs digests) error {
	return t.landing.hasher(t.agent).each(ctx, batch, func(chunk int, sum digest.Sum) error {
		relayed := *theirs.of(chunk - batch[0])
		if sum.Contradicts(relayed) {
			return errs.New(errs.ErrRevoked, "the tensors of relay %q have been changed", t.upstream.peer.Name())
		}
		*t.landing.digests.of(chunk) = cmp.Or(sum, relayed)
		return nil
	})
}

// copy is [ferry.Agent.Copy], and keeps the reason for a slower path.
func (t *transfer) copy(ctx context.Context, dst, src ferry.List) error {
	request, err := t.agent.Prepare(dst, src)
	if err != nil {
		return err
	}
	defer request.Close()
	if err := cmp.Or(request.Start(ctx, ferry.CopyOptions{}), request.Wait()); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.result.Fallback = cmp.Or(t.result.Fallback, request.Fallback())
	return nil
}

// advance tells those downstream what has landed.
func (t *transfer) advance() {
	r := t.landing
	for t.next < len(t.missing) && !t.missing[t.next] {
		t.next++
	}
	if r.relay != nil && r.relay.landed < r.cuts[t.next] {
		r.relay.landed = r.cuts[t.next]
		t.tellWatchers()
	}
}

package cp

import (
	"context"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

// batchBytes is the most that files may hold and share a batch. It bounds what an interruption wastes.
const batchBytes = 16 << 20

// An item is an entry as it was listed, with a path that starts from its source.
type item struct {
	source *source
	tree.Entry
}

// A batchQueue cuts items into batches, each from one tree.
type batchQueue struct {
	targets map[string]bool // of the sources so far, and whether they are directories
	open    []item
	bytes   int64
	names   int

	batches    chan []item
	finished   chan struct{}
	unfinished int
}

func newBatchQueue() *batchQueue {
	return &batchQueue{
		targets:  make(map[string]bool),
		batches:  make(chan []item, lookahead),
		finished: make(chan struct{}, lookahead),
	}
}

func (f *batchQueue) add(ctx context.Context, it item) (err error) {
	names := max(len(it.source.Path), len(it.source.target)) + len(it.Path) + len(it.Target)
	full := len(f.open) == tree.MaxBatch || f.bytes+it.Size > batchBytes || f.names+names > tree.MaxNames
	if full || (len(f.open) > 0 && f.open[0].source.Tree != it.source.Tree) {
		err = f.flush(ctx)
	}
	f.open, f.bytes, f.names = append(f.open, it), f.bytes+it.Size, f.names+names
	return err
}

func (f *batchQueue) flush(ctx context.Context) error {
	if err := f.await(ctx, lookahead-1); err != nil || len(f.open) == 0 {
		return err
	}
	f.batches <- f.open
	f.open, f.bytes, f.names = nil, 0, 0
	f.unfinished++
	return nil
}

// drain returns once all that has been added is done.
func (f *batchQueue) drain(ctx context.Context) error {
	if err := f.flush(ctx); err != nil {
		return err
	}
	return f.await(ctx, 0)
}

func (f *batchQueue) await(ctx context.Context, unfinished int) error {
	for ; f.unfinished > unfinished && ctx.Err() == nil; f.unfinished-- {
		select {
		case <-f.finished:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

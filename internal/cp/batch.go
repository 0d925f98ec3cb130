package cp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path"
	"syscall"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/objectstore"
)

var errUnread = errors.New("its source could not be read")

// A batch is the same entries as they were listed, at the source and at the destination.
type batch struct {
	items    []item
	from, to []tree.Entry
}

// A copyError is the failure of a copy, for which either side may be to blame.
type copyError struct {
	cause       error
	interrupted bool // what has been written is good
}

func (e copyError) Unwrap() error        { return e.cause }
func (e copyError) Is(target error) bool { return e.interrupted && target == tree.ErrInterrupted }

// Error leaves out the offsets and the temporary name that come with a local cause.
func (e copyError) Error() string {
	if errno, ok := errors.AsType[syscall.Errno](e.cause); ok {
		return errno.Error()
	}
	return e.cause.Error()
}

// isFatal reports whether all that follows would fail in the same way.
func isFatal(ctx context.Context, err error) bool {
	denied := errors.Is(err, ferry.ErrDenied) && !errors.Is(err, objectstore.ErrArchived)
	return ctx.Err() != nil || errors.Is(err, ferry.ErrPeerLost) || denied || errors.As(err, new(*net.OpError))
}

// copy copies one batch. What the trees had no room for, or need digests of, goes in further batches.
func (c *Copier) copy(ctx context.Context, items []item) error {
	for len(items) > 0 {
		b := batch{items: items}
		if err := c.transfer(ctx, &b); err != nil {
			return err
		}
		items = nil
		for i, it := range b.items {
			switch err := cmp.Or(b.from[i].Err, b.to[i].Err); {
			case errors.Is(err, tree.ErrBusy) && i > 0:
				items = append(items, it)
			case errors.Is(err, tree.ErrUnsure) && !it.Compare:
				it.Compare = true
				items = append(items, it)
			default:
				c.record(it, b.from[i], b.to[i])
			}
		}
	}
	return nil
}

func (c *Copier) transfer(ctx context.Context, b *batch) error {
	first := b.items[0].source
	for _, it := range b.items {
		it.Path = path.Join(it.source.Path, it.Path)
		b.from = append(b.from, it.Entry)
	}
	release, err := first.Tree.Open(ctx, b.from)
	if err != nil {
		return fmt.Errorf("cannot read %q: %w", first.location, err)
	}
	defer release(ctx) //nolint:errcheck // nothing was written

	for i, it := range b.items {
		if e := &b.from[i]; e.Err == nil && it.Path == "." && e.Mode.Type() != it.Mode.Type() {
			e.Err = errors.New("it is no longer the kind of file that it was")
		}
		b.to = append(b.to, it.copyOf(b.from[i], c.Checksum))
	}
	if c.DryRun != nil {
		err = c.dst.Tree.Preview(ctx, c.dst.dir, b.to)
	} else {
		err = c.write(ctx, b.to, b.from, routeOf(first.Tree, c.dst.Tree))
	}
	if err != nil {
		return fmt.Errorf("cannot copy %q to %q: %w", first.location, c.dst.location, err)
	}
	return nil
}

// copyOf returns what to create for an item that has been opened as e.
func (it item) copyOf(e tree.Entry, checksum bool) tree.Entry {
	to := tree.Entry{Path: path.Join(it.source.target, it.Path), Mode: e.Mode, Size: e.Size, ModTime: e.ModTime, Target: e.Target}
	to.Compare, to.Digest, to.Holes, to.Version = checksum || it.Compare, e.Digest, e.Holes, e.Version
	if it.Path == "." {
		to.Origin = it.source.origin
	}
	if e.Err != nil {
		to.Err = errUnread
	}
	return to
}

// write creates the entries, and moves the bytes of all the files at once.
func (c *Copier) write(ctx context.Context, to, from []tree.Entry, via route) (fatal error) {
	commit, err := c.dst.Tree.Create(ctx, c.dst.dir, to)
	if err != nil {
		return err
	}
	var files []int
	for i, e := range to {
		if e.HasBytes() {
			files = append(files, i)
		}
	}
	err = c.move(ctx, to, from, via)
	down := c.streak.Record(isTransient(err))
	if err == nil {
		return commit(ctx)
	}
	interrupted := isFatal(ctx, err) || isTransient(err)
	for _, i := range files {
		to[i].Err = copyError{err, interrupted}
	}
	fatal = commit(ctx)
	for _, i := range files {
		if e := to[i]; interrupted && (e.Completed != nil || e.Resume+e.Saved > 0) {
			c.Unfinished.Store(true)
		}
		if to[i].Saved > 0 {
			c.advanced.Store(true)
		}
	}
	if down || isFatal(ctx, err) {
		return err
	}
	// Now that they all have given their space back, each tries alone, to find whose fault it was.
	for _, i := range files {
		if fatal == nil && len(files) > 1 {
			to[i].Err, to[i].Bytes, to[i].Resume, to[i].Completed = nil, tree.Position{}, 0, nil
			fatal = c.write(ctx, to[i:i+1], from[i:i+1], via)
		}
	}
	return fatal
}

func (c *Copier) record(it item, from, to tree.Entry) {
	c.Listed.Add(from.Size - it.Size)
	if to.Err != nil {
		c.Omitted.Add(from.Size)
	}
	c.warn(to)
	switch current := errors.Is(to.Err, tree.ErrCurrent); {
	case from.Err != nil:
		c.fail(fmt.Errorf("cannot read %q: %w", it.source.location.Join(it.Path), from.Err))
	case errors.As(to.Err, new(copyError)):
		c.fail(fmt.Errorf("cannot copy %q to %q: %w", it.source.location.Join(it.Path), c.dst.locationOf(to.Path), to.Err))
	case to.Err != nil && !current:
		c.failToWrite(to)
	case to.Mode.IsDir():
		c.mu.Lock()
		defer c.mu.Unlock()
		to.Err, to.Warning = nil, nil
		c.directories[to.Path] = to
	case current:
		c.Skipped.Add(1)
	case c.DryRun != nil:
		c.mu.Lock()
		defer c.mu.Unlock()
		c.Copied.Add(1)
		c.Moved.Add(to.Size)
		c.DryRun(it.source.location.Join(it.Path), c.dst.locationOf(to.Path))
	default:
		c.Copied.Add(1)
		c.Resumed.Add(to.Resume)
		if to.Completed == nil { // it is known only now that those bytes did not have to move
			c.Moved.Add(-to.Resume)
			c.Omitted.Add(to.Resume)
		}
		c.advanced.Store(true)
	}
}

package remote

import (
	"cmp"
	"context"
	"iter"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A Tree is what a server offers. Its listings say whatever the server says.
type Tree struct {
	dialer *Dialer
	peer   *ferry.Peer
	// SameKernel says that the server is on this host, and SameNetwork that it is in our network namespace too.
	SameKernel, SameNetwork bool

	maxOpen   int
	roundTrip atomic.Int64
}

// Peer returns the server's agent.
func (t *Tree) Peer() *ferry.Peer { return t.peer }

// Via implements [tree.Tree].
func (t *Tree) Via() string { return t.peer.Path() }

// RoundTrip implements [tree.Served].
func (t *Tree) RoundTrip() time.Duration { return time.Duration(t.roundTrip.Load()) }

// MaxOpen implements [tree.Served].
func (t *Tree) MaxOpen() int { return t.maxOpen }

// Stat implements [tree.Tree].
func (t *Tree) Stat(ctx context.Context, path string, how tree.Lookup) (tree.Info, error) {
	reply, err := t.call(ctx, message{Op: opStat, Path: path, Option: uint8(how)})
	if err != nil {
		return tree.Info{}, err
	} else if len(reply.Entries) != 1 || len(reply.Lineage) == 0 {
		return tree.Info{}, wire.Violation("the server's reply describes no file")
	}
	reply.Entries[0].Path = path
	return tree.Info{Entry: reply.Entries[0], Lineage: reply.Lineage}, reply.Entries[0].Err
}

// List implements [tree.Tree].
func (t *Tree) List(ctx context.Context, dir string, deep bool) iter.Seq2[tree.Entry, error] {
	return func(yield func(tree.Entry, error) bool) {
		request := message{Op: opList, Path: dir}
		if deep {
			request.Option = 1
		}
		for {
			page, err := t.call(ctx, request)
			err = cmp.Or(err, ctx.Err())
			if err != nil {
				yield(tree.Entry{}, err)
				return
			}
			for _, e := range page.Entries {
				if !yield(e, nil) {
					t.releaseHandle(ctx, page.Handle)
					return
				}
			}
			if page.Handle == 0 {
				return
			}
			request = message{Op: opNext, Handle: page.Handle}
		}
	}
}

// Open implements [tree.Tree].
func (t *Tree) Open(ctx context.Context, batch []tree.Entry) (tree.Finish, error) {
	reply, err := t.exchange(ctx, message{Op: opOpen}, batch)
	if err != nil {
		return nil, err
	}
	for i, e := range tree.Pending(batch) {
		if now := reply.Entries[i]; e.Mode.IsRegular() {
			e.Mode, e.Size, e.ModTime = now.Mode&tree.Permissions, now.Size, now.ModTime
			e.Digest, e.Holes, e.Version = now.Digest, now.Holes, now.Version
		}
	}
	release, err := t.openShare(ctx, reply, batch)
	return func(ctx context.Context) error {
		release()
		t.releaseHandle(ctx, reply.Handle)
		return nil
	}, err
}

// Create implements [tree.Tree].
func (t *Tree) Create(ctx context.Context, dir string, batch []tree.Entry) (tree.Finish, error) {
	reply, err := t.exchange(ctx, message{Op: opCreate, Path: dir}, batch)
	if err != nil {
		return nil, err
	}
	for i, e := range tree.Pending(batch) {
		if made := reply.Entries[i]; e.Version != "" && made.Size == e.Size {
			e.Resume = made.Resume
			e.Completed = func(ctx context.Context, n int64) error {
				_, err := t.call(ctx, message{Op: opCompleted, Handle: reply.Handle, Option: uint8(i), Offset: n})
				return err
			}
		}
	}
	release, err := t.openShare(ctx, reply, batch)
	return func(ctx context.Context) error {
		release()
		_, err := t.exchange(ctx, message{Op: opFinish, Handle: reply.Handle}, batch)
		return err
	}, err
}

// Preview implements [tree.Tree].
func (t *Tree) Preview(ctx context.Context, dir string, batch []tree.Entry) error {
	_, err := t.exchange(ctx, message{Op: opPreview, Path: dir}, batch)
	return err
}

// SetDirAttributes implements [tree.Tree].
func (t *Tree) SetDirAttributes(ctx context.Context, dir string, batch []tree.Entry) error {
	_, err := t.exchange(ctx, message{Op: opSetDirAttributes, Path: dir}, batch)
	return err
}

// exchange sends a batch, and takes from the reply which entries have failed.
func (t *Tree) exchange(ctx context.Context, request message, batch []tree.Entry) (*message, error) {
	request.Entries = make([]tree.Entry, len(batch))
	for i, e := range batch {
		request.Entries[i] = e
		if e.Err != nil {
			request.Entries[i] = tree.Entry{Err: errorForServer(e.Err)} // what it failed for may be a path too long to send
		}
	}
	reply, err := t.call(ctx, request)
	if err != nil {
		return nil, err
	} else if len(reply.Entries) != len(batch) {
		return nil, wire.Violation("the server answers for %d entries of %d", len(reply.Entries), len(batch))
	}
	for i, e := range tree.Pending(batch) {
		answer := reply.Entries[i]
		if answer.Err == nil && (answer.Path != e.Path || answer.Mode.Type() != e.Mode.Type()) { // or a blank would pass for an empty file
			return nil, wire.Violation("the server's answer does not describe %.200q", e.Path)
		}
		e.Err, e.Warning = answer.Err, answer.Warning
	}
	return reply, nil
}

// openShare opens a batch's share, which holds its files end to end.
func (t *Tree) openShare(ctx context.Context, reply *message, batch []tree.Entry) (release func(), err error) {
	if tree.Size(batch) == 0 {
		return func() {}, nil
	}
	descriptor, err := wire.ParseDescriptor([]byte(reply.Share))
	if err == nil && descriptor.Size != tree.Size(batch) {
		err = wire.Violation("the server shares %d bytes for files of %d", descriptor.Size, tree.Size(batch))
	}
	if err != nil {
		t.releaseHandle(ctx, reply.Handle)
		return nil, err
	}
	region, offset := t.shareOf(descriptor), int64(0)
	for i, e := range batch {
		if e.HasBytes() {
			batch[i].Bytes = tree.Position{Region: region, Offset: offset}
			offset += e.Size
		}
	}
	return func() { _ = region.Close() }, nil
}

// A share is a [tree.Region] that was opened with no round trip.
type share struct{ *engine.Region }

func (t *Tree) shareOf(descriptor wire.Descriptor) share {
	return share{hook.Follow[*engine.Peer](t.peer).OpenDescriptor(descriptor)}
}

func (s share) Range(offset, size int64) (l ferry.List) {
	hook.Point(&l, list.Range(s.Region.Region, offset, size))
	return l
}

// releaseHandle releases a handle, if there is one. A server that cannot be told will do so when we leave.
func (t *Tree) releaseHandle(ctx context.Context, handle uint64) {
	if handle != 0 {
		_, _ = t.call(ctx, message{Op: opFinish, Handle: handle})
	}
}

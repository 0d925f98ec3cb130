package remote

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/engine"
)

// pageBytes is the size from which a page takes no more entries.
const pageBytes = 1 << 20

var errAbandoned = errors.New("the client has abandoned the file")

// errorForServer returns all that a server needs to know of a client's error.
func errorForServer(err error) error {
	if errors.Is(err, tree.ErrInterrupted) {
		return tree.ErrInterrupted
	}
	return errAbandoned
}

// A listing is a walk that waits between pages.
type listing struct {
	tree tree.Tree
	next func() (tree.Entry, error, bool)
	stop func()
}

func (l *listing) answer(ctx context.Context, request, reply *message) (more bool, err error) {
	if request.Op == opList {
		l.next, l.stop = iter.Pull2(l.tree.List(ctx, request.Path, request.Option == 1))
	}
	more = request.Op != opFinish
	for size := 0; more && size < pageBytes && len(reply.Entries) < maxPage; {
		var e tree.Entry
		e, err, more = l.next()
		more = more && err == nil
		if more {
			reply.Entries = append(reply.Entries, e)
			size += len(e.Path) + len(e.Target)
		}
	}
	if !more {
		l.stop()
	}
	return more, err
}

// A sharedBatch is a batch whose bytes the client can reach. Finishing it closes its regions, and so its share.
type sharedBatch struct {
	tree   tree.Tree
	agent  *ferry.Agent
	batch  []tree.Entry
	finish tree.Finish
}

func (l *sharedBatch) answer(ctx context.Context, request, reply *message) (more bool, err error) {
	switch request.Op {
	case opOpen:
		l.finish, err = l.tree.Open(ctx, request.Entries)
	case opCreate:
		l.finish, err = l.tree.Create(ctx, request.Path, request.Entries)
	case opCompleted:
		if i := int(request.Option); i < len(l.batch) && l.batch[i].Completed != nil {
			return true, l.batch[i].Completed(ctx, request.Offset)
		}
		return true, nil // it cannot be resumed
	default:
		reply.Entries = l.batch
		return false, l.end(ctx, request.Entries)
	}
	if err != nil {
		return false, err
	}
	l.batch = request.Entries
	if tree.Size(l.batch) > 0 {
		access := engine.ShareOptions{Readable: true, Writable: request.Op == opCreate} // new files may be read back to verify them
		share, err := hook.Follow[*engine.Agent](l.agent).Share(hook.Follow(tree.Bytes(l.batch)), access)
		if err != nil {
			return false, errors.Join(err, l.end(ctx, nil))
		}
		reply.Share = string(share.Descriptor().Append(nil))
	}
	reply.Entries = slices.Clone(l.batch) // a client that guesses the handle can finish it before this is sent
	return true, nil
}

// end keeps only the files that the client reports as complete. Nothing else is taken from its entries.
func (l *sharedBatch) end(ctx context.Context, results []tree.Entry) error {
	for i, e := range tree.Pending(l.batch) {
		if i >= len(results) { // the client is lost
			e.Err = tree.ErrInterrupted
		} else if results[i].Err != nil {
			e.Err = errorForServer(results[i].Err)
		}
	}
	return l.finish(ctx)
}

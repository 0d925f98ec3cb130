package remote

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/tree"
)

// pageBytes is the size from which a page takes no more entries.
const pageBytes = 1 << 20

var (
	errReadOnly  = errors.New("the directory is served read-only; ferry serve --write allows uploads")
	errAbandoned = errors.New("the client has given the file up")
	errNoHandle  = errors.New("no such listing or batch")
)

// A session is what a server holds for one client.
type session struct {
	*Server
	tree tree.Tree

	mu         sync.Mutex
	held       map[uint64]any // a *listing or a *loan, or nil while a request is using it
	lastHandle uint64
}

type listing struct {
	next func() (tree.Entry, error, bool)
	stop func()
}

// A loan is a batch whose bytes the client can reach. Finishing it closes its regions, and so its share.
type loan struct {
	batch  []tree.Entry
	finish tree.Finish
}

func (s *session) answer(ctx context.Context, data []byte) []byte {
	request, err := decode(data)
	reply := &message{ID: request.ID, Op: request.Op}
	if err == nil {
		err = s.perform(ctx, request, reply)
	}
	reply.Err = err
	return reply.encode()
}

func (s *session) perform(ctx context.Context, request, reply *message) error {
	switch {
	case len(request.Entries) > tree.MaxBatch:
		return fmt.Errorf("a batch may have %d entries, and this has %d", tree.MaxBatch, len(request.Entries))
	case (request.Op == opCreate || request.Op == opSettle) && !s.Writable:
		return errReadOnly
	}
	switch request.Op {
	case opStat:
		info, err := s.tree.Stat(ctx, request.Path, tree.Lookup(request.Option))
		reply.Entries, reply.Lineage = []tree.Entry{info.Entry}, info.Lineage
		return err
	case opSettle:
		reply.Entries = request.Entries
		return s.tree.Settle(ctx, request.Path, request.Entries)
	case opList, opNext, opOpen, opCreate, opFinish:
		handle, held, err := s.take(request)
		if err != nil {
			return err
		}
		held, err = s.advance(ctx, held, request, reply)
		reply.Handle = s.put(handle, held)
		return err
	}
	return fmt.Errorf("there is no operation %d", request.Op)
}

// advance carries out a request on what its handle holds, and returns what that holds afterwards.
func (s *session) advance(ctx context.Context, held any, request, reply *message) (any, error) {
	list, isListing := held.(*listing)
	switch {
	case request.Op == opList:
		next, stop := iter.Pull2(s.tree.List(ctx, request.Path, request.Option == 1))
		return (&listing{next, stop}).page(reply)
	case request.Op == opOpen || request.Op == opCreate:
		return s.lend(ctx, request, reply)
	case request.Op == opNext && isListing:
		return list.page(reply)
	case request.Op == opNext:
		return held, errNoHandle
	case isListing:
		list.stop()
		return nil, nil
	}
	batch := held.(*loan)
	reply.Entries = batch.batch
	return nil, batch.end(ctx, request.Entries)
}

func (l *listing) page(reply *message) (any, error) {
	for size := 0; size < pageBytes && len(reply.Entries) < maxPage; {
		e, err, more := l.next()
		if err != nil || !more {
			l.stop()
			return nil, err
		}
		reply.Entries = append(reply.Entries, e)
		size += len(e.Path) + len(e.Target)
	}
	return l, nil
}

func (s *session) lend(ctx context.Context, request, reply *message) (_ any, err error) {
	l, access := &loan{batch: request.Entries}, ferry.Read
	if request.Op == opOpen {
		l.finish, err = s.tree.Open(ctx, l.batch)
	} else {
		l.finish, err = s.tree.Create(ctx, request.Path, l.batch)
		access = ferry.Write
	}
	if err != nil {
		return nil, err
	}
	if size := tree.Size(l.batch); size > 0 {
		share, err := s.Agent.Share(tree.Bytes(l.batch, 0, size), ferry.ShareOptions{Access: access})
		if err != nil {
			return nil, errors.Join(err, l.end(ctx, nil))
		}
		reply.Path = share.Name()
	}
	reply.Entries = slices.Clone(l.batch) // a client that guesses the handle can finish it before this is sent
	return l, nil
}

// end keeps only the files that the client vouches for. Nothing else is taken from its entries.
func (l *loan) end(ctx context.Context, verdicts []tree.Entry) error {
	for i, e := range tree.Pending(l.batch) {
		if i >= len(verdicts) || verdicts[i].Err != nil {
			e.Err = errAbandoned
		}
	}
	return l.finish(ctx)
}

// take gives a request the sole use of its handle, or of a new one.
func (s *session) take(request *message) (handle uint64, held any, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case request.Op == opNext || request.Op == opFinish:
		if handle, held = request.Handle, s.held[request.Handle]; held == nil {
			return 0, nil, errNoHandle
		}
	case len(s.held) == maxHandles:
		return 0, nil, fmt.Errorf("a client may hold only %d listings and batches", maxHandles)
	default:
		s.lastHandle++
		handle = s.lastHandle
	}
	s.held[handle] = nil
	return handle, held, nil
}

// put gives a handle back, and returns it if it still holds something.
func (s *session) put(handle uint64, held any) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if held == nil {
		delete(s.held, handle)
		return 0
	}
	s.held[handle] = held
	return handle
}

// abandon follows the last request.
func (s *session) abandon(ctx context.Context) {
	for _, held := range s.held {
		_, _ = s.advance(ctx, held, &message{Op: opFinish}, new(message))
	}
}

package remote

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/engine"
)

// What one client can have a server hold.
const (
	maxWorking = 4  // requests that are being answered
	maxWaiting = 8  // requests behind those
	maxHandles = 16 // listings and batches
)

// A Server offers a tree to the peers of an agent.
type Server struct {
	Agent *ferry.Agent
	// Tree returns a client's tree. Each has a new one, so that it sweeps up after those before it.
	Tree     func() tree.Tree
	Writable bool
	Logger   *slog.Logger
}

// Serve answers clients until ctx is done or the agent is closed. By the time it returns, it has
// discarded their unfinished files, or synced those that can be resumed.
func (s *Server) Serve(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	agent := hook.Follow[*engine.Agent](s.Agent)
	agent.OpenChannel(channel)
	var queues sync.Map // of each client's requests
	for ctx.Err() == nil {
		notification, err := agent.NextNotification(ctx, channel)
		if err != nil {
			return err
		}
		client := notification.From
		queue, known := queues.LoadOrStore(client, make(chan []byte, maxWaiting))
		requests := queue.(chan []byte)
		if !known {
			running.Go(func() {
				defer queues.Delete(client)
				s.serveClient(ctx, client, requests)
			})
		}
		select {
		case requests <- notification.Data:
		default:
			// To wait for room would be to stall the others.
			if client.Err() == nil {
				running.Go(func() { s.dropClient(client, "too many requests at once") })
			}
		}
	}
	return ctx.Err()
}

// serveClient answers one client until it leaves, and then cleans up after it.
func (s *Server) serveClient(ctx context.Context, client *engine.Peer, requests <-chan []byte) {
	state := &clientState{Server: s, tree: s.Tree(), handles: make(map[uint64]resource)}
	defer state.releaseAll(ctx)
	// A request may be reading a whole file for its digest.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var workers sync.WaitGroup
	for range maxWorking {
		workers.Go(func() {
			for {
				select {
				case request := <-requests:
					if err := client.Notify(ctx, channel, state.answer(ctx, request)); err != nil && ctx.Err() == nil {
						s.dropClient(client, err) // or it would wait for ever
					}
				case <-ctx.Done():
					return
				}
			}
		})
	}
	select {
	case <-client.Done():
		cancel()
	case <-ctx.Done():
	}
	workers.Wait()
}

func (s *Server) dropClient(client *engine.Peer, cause any) {
	if client.Err() == nil {
		s.Logger.Warn("client dropped", "client", client.Name(), "cause", cause)
		client.Close()
	}
}

var errReadOnly = errors.New("the directory is served read-only; ferry serve --write allows uploads")

// A clientState is what a server holds for one client.
type clientState struct {
	*Server
	tree tree.Tree

	mu         sync.Mutex
	handles    map[uint64]resource // by handle; nil while a request is using it
	lastHandle uint64
}

// A resource is what lasts from one request to another: a listing or a sharedBatch.
type resource interface {
	// answer reports whether the resource is still needed. It never does after opFinish.
	answer(ctx context.Context, request, reply *message) (more bool, err error)
}

func (s *clientState) answer(ctx context.Context, data []byte) []byte {
	request, err := decode(data)
	reply := &message{ID: request.ID, Op: request.Op}
	if err == nil {
		err = s.perform(ctx, request, reply)
	}
	reply.Err = err
	return reply.encode()
}

func (s *clientState) perform(ctx context.Context, request, reply *message) error {
	switch {
	case len(request.Entries) > tree.MaxBatch:
		return fmt.Errorf("a batch may have %d entries, and this has %d", tree.MaxBatch, len(request.Entries))
	case (request.Op == opCreate || request.Op == opSetDirAttributes || request.Op == opPreview) && !s.Writable:
		return errReadOnly
	case request.Op == opStat:
		info, err := s.tree.Stat(ctx, request.Path, tree.Lookup(request.Option))
		reply.Entries, reply.Lineage = []tree.Entry{info.Entry}, info.Lineage
		return err
	case request.Op == opSetDirAttributes:
		reply.Entries = request.Entries
		return s.tree.SetDirAttributes(ctx, request.Path, request.Entries)
	case request.Op == opPreview:
		reply.Entries = request.Entries
		return s.tree.Preview(ctx, request.Path, request.Entries)
	case request.Op == opGreet:
		reply.Kernel, reply.Host = tree.Kernel(), mapref.Here().Host
		return nil
	}
	handle, h, err := s.take(request)
	if err != nil {
		return err
	}
	more, err := h.answer(ctx, request, reply)

	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.handles, handle)
	if more {
		s.handles[handle], reply.Handle = h, handle
	}
	return err
}

// take gives a request the sole use of the resource that it names, or of a new one.
func (s *clientState) take(request *message) (handle uint64, h resource, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch request.Op {
	case opNext, opFinish, opCompleted:
		handle, h = request.Handle, s.handles[request.Handle]
		if h == nil {
			return 0, nil, errors.New("there is no such listing or batch")
		}
		s.handles[handle] = nil
		return handle, h, nil
	case opList:
		h = &listing{tree: s.tree}
	case opOpen, opCreate:
		h = &sharedBatch{tree: s.tree, agent: s.Agent}
	default:
		return 0, nil, fmt.Errorf("there is no operation %d", request.Op)
	}
	if len(s.handles) == maxHandles {
		return 0, nil, fmt.Errorf("a client may hold only %d listings and batches", maxHandles)
	}
	s.lastHandle++
	s.handles[s.lastHandle] = nil
	return s.lastHandle, h, nil
}

// releaseAll is called after the last request.
func (s *clientState) releaseAll(ctx context.Context) {
	for _, h := range s.handles {
		_, _ = h.answer(ctx, &message{Op: opFinish}, new(message))
	}
}

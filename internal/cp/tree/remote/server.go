package remote

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/engine"
)

// What one client can have a server hold.
const (
	maxWorking = 4 // requests that are being answered
	// These are bytes: of the requests behind those, of the requests that have made handles, and of replies on their way.
	maxWaiting, maxHeld, maxSending = 64 << 20, 96 << 20, 16 << 20
	// minReply is what a small reply counts for, which bounds their number.
	minReply = 64 << 10
	// listingBytes is what a listing counts for among those that are held, since it keeps the names of its directories.
	listingBytes = maxHeld / 16
)

// maxHandles is for listings and batches, of which a copy within one server has two for each of its own. As many
// requests may wait.
var maxHandles = 2*tree.BatchesFor(tree.MaxOpen) + 8

// A requestQueue has the requests of one client that are waiting for a worker.
type requestQueue struct {
	requests chan []byte
	bytes    atomic.Int64
}

// push never waits, since that would stall the other clients.
func (q *requestQueue) push(request []byte) (fits bool) {
	if q.bytes.Add(int64(len(request))) > maxWaiting {
		return false
	}
	select {
	case q.requests <- request:
		return true
	default:
		return false
	}
}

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
		queue, known := queues.Load(client)
		if !known {
			queue = &requestQueue{requests: make(chan []byte, maxHandles)}
			queues.Store(client, queue)
			running.Go(func() {
				defer queues.Delete(client)
				s.serveClient(ctx, client, queue.(*requestQueue))
			})
		}
		if !queue.(*requestQueue).push(notification.Data) && client.Err() == nil {
			running.Go(func() { s.dropClient(client, "too many requests at once") })
		}
	}
	return ctx.Err()
}

// serveClient answers one client until it leaves, and then cleans up after it.
func (s *Server) serveClient(ctx context.Context, client *engine.Peer, queue *requestQueue) {
	state := &clientState{Server: s, tree: s.Tree(), handles: make(map[uint64]held)}
	defer state.releaseAll(ctx)
	// A request may be reading a whole file for its digest.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var workers sync.WaitGroup
	sending := semaphore.NewWeighted(maxSending)
	// A reply takes a round trip to be acknowledged, which its worker does not wait for.
	send := func(reply []byte) {
		weight := int64(max(len(reply), minReply))
		if sending.Acquire(ctx, weight) != nil {
			return
		}
		workers.Go(func() {
			defer sending.Release(weight)
			if err := client.Notify(ctx, channel, reply); err != nil && ctx.Err() == nil {
				s.dropClient(client, err) // or it would wait for ever
			}
		})
	}
	for range maxWorking {
		workers.Go(func() {
			for {
				select {
				case request := <-queue.requests:
					queue.bytes.Add(-int64(len(request)))
					send(state.answer(ctx, request))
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
	handles    map[uint64]held
	heldBytes  int
	lastHandle uint64
}

// held is what a handle stands for.
type held struct {
	resource     // nil while a request is using it
	bytes    int // of the request that made it, or listingBytes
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
		err = s.perform(ctx, request, reply, len(data))
	}
	reply.Err = err
	return reply.encode()
}

func (s *clientState) perform(ctx context.Context, request, reply *message, bytes int) error {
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
		reply.Kernel, reply.Host, reply.MaxOpen = tree.Kernel(), mapref.Network(), uint32(tree.MaxOpen)
		return nil
	}
	handle, h, err := s.take(request, bytes)
	if err != nil {
		return err
	}
	more, err := h.answer(ctx, request, reply)

	s.mu.Lock()
	defer s.mu.Unlock()
	if more {
		s.handles[handle], reply.Handle = h, handle
	} else {
		delete(s.handles, handle)
		s.heldBytes -= h.bytes
	}
	return err
}

// take gives a request the sole use of the resource that it names, or of a new one.
func (s *clientState) take(request *message, bytes int) (handle uint64, h held, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch request.Op {
	case opNext, opFinish, opCompleted:
		handle, h = request.Handle, s.handles[request.Handle]
		if h.resource == nil {
			return 0, h, errors.New("there is no such listing or batch")
		}
		s.handles[handle] = held{}
		return handle, h, nil
	case opList:
		h = held{&listing{tree: s.tree}, listingBytes}
	case opOpen, opCreate:
		h = held{&sharedBatch{tree: s.tree, agent: s.Agent}, bytes}
	default:
		return 0, h, fmt.Errorf("there is no operation %d", request.Op)
	}
	if len(s.handles) == maxHandles || s.heldBytes+h.bytes > maxHeld {
		return 0, h, fmt.Errorf("a client may hold only %d listings and batches, with %d MiB of entries", maxHandles, maxHeld>>20)
	}
	s.lastHandle++
	s.handles[s.lastHandle], s.heldBytes = held{}, s.heldBytes+h.bytes
	return s.lastHandle, h, nil
}

// releaseAll is called after the last request.
func (s *clientState) releaseAll(ctx context.Context) {
	for _, h := range s.handles {
		_, _ = h.answer(ctx, &message{Op: opFinish}, new(message))
	}
}

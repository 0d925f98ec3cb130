package remote

import (
	"context"
	"log/slog"
	"sync"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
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

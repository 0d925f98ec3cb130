package star

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/rpc"
	"net/rpc/jsonrpc"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/group/bootstrap"
)

// grace bounds each wait at the end of a job.
const grace = 2 * time.Second

// These are aliases, since net/rpc refuses unexported types. It would also take a bare null for a broken reply, and send
// none for a result that it cannot encode.
type (
	request = struct {
		Method   string
		Argument json.RawMessage
	}
	reply = struct{ Result json.RawMessage }
)

// A Handler serves one method.
type Handler struct {
	method string
	run    func(context.Context, json.RawMessage) (json.RawMessage, error)
}

// Handle makes a handler, whose context ends with the connection to rank 0.
func (m Method[Argument, Result]) Handle(run func(context.Context, Argument) (Result, error)) Handler {
	return Handler{string(m), func(ctx context.Context, body json.RawMessage) (json.RawMessage, error) {
		var argument Argument
		if err := json.Unmarshal(body, &argument); err != nil {
			return nil, err
		}
		result, err := run(ctx, argument)
		if err != nil {
			return nil, err
		}
		return json.Marshal(result)
	}}
}

// Follow is for every rank but 0. It serves calls until rank 0 closes the job, or is lost.
func Follow(ctx context.Context, c Config, handlers ...Handler) error {
	conn, err := bootstrap.Attend(ctx, c.bootstrap())
	if err != nil {
		return err
	}
	return serve(ctx, c, conn, handlers)
}

func serve(ctx context.Context, c Config, conn net.Conn, handlers []Handler) error {
	l := newLink(conn, c.silence())
	var dismissed atomic.Bool
	s := service{l.ctx, append([]Handler{
		locate.Handle(func(context.Context, None) (Host, error) { return c.Host, nil }),
		dismiss.Handle(func(context.Context, None) (None, error) { dismissed.Store(true); return None{}, nil }),
	}, handlers...)}
	server := rpc.NewServer()
	if err := server.RegisterName("Rank", s); err != nil {
		l.end(err)
		return err
	}
	handling, handled := context.WithCancel(context.Background())
	go func() {
		defer handled()
		server.ServeCodec(jsonrpc.NewServerCodec(l))
	}()

	select {
	case <-l.ctx.Done():
	case <-ctx.Done():
		// A launcher signals every rank when one dies. The others stay a moment, so that rank 0 can tell which.
		clock.Sleep(l.ctx, grace)
		l.end(context.Cause(ctx))
	}
	clock.Sleep(handling, grace) // a handler may be stuck in a driver
	if dismissed.Load() {
		return nil
	}
	return fmt.Errorf("rank %d has lost rank 0: %w", c.Rank, context.Cause(l.ctx))
}

type service struct {
	ctx      context.Context
	handlers []Handler
}

// Handle is called by net/rpc, on a goroutine for each request.
func (s service) Handle(r request, answer *reply) (err error) {
	for _, h := range s.handlers {
		if h.method == r.Method {
			answer.Result, err = h.run(s.ctx, r.Argument)
			return err
		}
	}
	return fmt.Errorf("it does not know the call %q: every rank must run the same command and version", r.Method)
}

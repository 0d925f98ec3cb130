// Package mooncake is the part of the Python package mooncake that is not Python: a TransferEngine, whose peers are
// named by host and port, and its memory by address. Package addr resolves the addresses.
package mooncake

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/settings"
)

var errClosed = errs.New(errs.ErrClosed, "the engine has been closed")

// An Engine implements a TransferEngine. Its methods are safe for concurrent use.
type Engine struct {
	public    *ferry.Agent
	agent     *engine.Agent
	log       *slog.Logger
	timeout   time.Duration // of a transfer, besides a nanosecond for each byte
	port      int
	memory    memory
	fallbacks addr.Reasons

	ctx       context.Context // cancelled by Close
	cancel    context.CancelFunc
	workers   sync.WaitGroup // added to under mu
	closeOnce sync.Once

	mu       sync.Mutex
	segments map[string]*segment // by the name that the caller uses
	fetches  map[uint64]fetch    // that await a reply, by number
	fetched  uint64              // the latest number
	replying map[*engine.Peer]int
}

// New starts an engine.
func New(options Options) (*Engine, error) {
	timeout, err := options.timeout()
	if err != nil {
		return nil, err
	}
	environment, ignored := options.environment(timeout)
	s, err := settings.Read(environment)
	if err != nil {
		return nil, err
	}
	config := s.Server(options.Log)
	e := &Engine{
		log: config.Logger, timeout: timeout,
		segments: make(map[string]*segment), fetches: make(map[uint64]fetch), replying: make(map[*engine.Peer]int),
	}
	if len(ignored) > 0 {
		e.log.Warn("some of Mooncake's settings are ignored", "settings", strings.Join(ignored, "; "))
	}
	// Peers exchange only host:port, which leaves no room for a ticket.
	if len(config.Secret) == 0 && config.TLS == nil {
		config.Secret = []byte(handshake.NoSecret)
		if !options.isLoopback() {
			e.log.Warn("only engines on this host can connect: for other hosts, set FERRY_SECRET to the same value on all")
		}
	}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	if err := e.start(options, config, slices.Contains(s.TransportNames(), settings.Shm)); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (e *Engine) start(options Options, config ferry.Config, mapsGPUs bool) (err error) {
	listen := config.Listen
	config.Listen = engine.NoListen
	e.public, err = ferry.NewAgent(fmt.Sprintf("process %d on %.255s", os.Getpid(), options.Host), config)
	if err != nil {
		return settings.Blame(err, "")
	}
	e.agent = hook.Follow(e.public)
	if err := e.memory.open(e.agent, mapsGPUs, e.log); err != nil {
		return err
	}
	e.agent.OpenChannel(tableChannel)
	e.workers.Go(e.serve)
	e.port, err = options.listen(e.agent, listen)
	return err
}

// Port returns the port at which peers reach it.
func (e *Engine) Port() int { return e.port }

// spawn runs work in a goroutine that Close waits for.
func (e *Engine) spawn(work func()) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return errClosed
	}
	e.workers.Go(work)
	return nil
}

// Close cancels the transfers. Nothing touches registered memory afterwards.
func (e *Engine) Close() (err error) {
	e.closeOnce.Do(func() {
		e.mu.Lock()
		e.cancel()
		e.mu.Unlock()
		began := clock.Now()
		if e.agent != nil {
			err = e.agent.Close()
		}
		e.workers.Wait()
		if r := e.memory.registry; r != nil {
			r.AwaitUnmapped(began)
			r.Close()
		}
	})
	return err
}

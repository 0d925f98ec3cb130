package mooncake

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/settings"
)

// A segment is Mooncake's word for another engine's memory.
type segment struct {
	peer *engine.Peer
	*addr.Remote
	loaded   atomic.Pointer[loaded] // nil at first
	fetching chan struct{}          // a lock that can be given up on
}

// loaded describes the latest table.
type loaded struct {
	marker    string
	first     uint64
	fetchedAt time.Duration // when, by [clock.Now], it was asked for
}

// Probe succeeds if the named engine answers. It returns the address of that engine's oldest registration, or 0.
func (e *Engine) Probe(ctx context.Context, name string) (first uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	s, err := e.openSegment(ctx, name)
	if err != nil {
		return 0, err
	}
	return s.loaded.Load().first, nil
}

// openSegment returns the named segment, with what has been registered in it as of this call.
//
// That costs every transfer a round trip. The alternative is to try an old table, and again if a share has gone. But
// then a transfer that Unregister has stopped could go on in whatever is registered at those addresses next.
func (e *Engine) openSegment(ctx context.Context, name string) (*segment, error) {
	began := clock.Now()
	for {
		s, err := e.connect(ctx, name)
		if err != nil {
			return nil, err
		}
		// A peer that has been silent for a while may be lost long before the deadline, and still come back in time.
		if err := e.refresh(ctx, s, began); !errors.Is(err, errs.ErrPeerLost) {
			return s, err
		}
	}
}

// known returns the segment that the name last stood for, or nil.
func (e *Engine) known(name string) *segment {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.segments[name]
}

func (e *Engine) connect(ctx context.Context, name string) (*segment, error) {
	if s := e.known(name); s != nil && s.peer.Err() == nil {
		return s, nil
	}
	address, err := addressOf(name)
	if err != nil {
		return nil, err
	}
	peer, err := e.agent.Connect(ctx, address)
	switch {
	case errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET):
		return nil, fmt.Errorf("%w; it hung up, as an engine that runs Mooncake does, and both sides must run the same", err)
	case errors.Is(err, errs.ErrDenied) && !strings.Contains(err.Error(), settings.Secret):
		return nil, fmt.Errorf("%w; both engines need the same %s, or else certificates", err, settings.Secret)
	case err != nil:
		return nil, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	s := e.segments[name]
	if s == nil || s.peer != peer {
		maps.DeleteFunc(e.segments, func(_ string, old *segment) bool { return old.peer.Err() != nil })
		s = &segment{peer: peer, Remote: addr.NewRemote(peer), fetching: make(chan struct{}, 1)}
		e.segments[name] = s
	}
	return s, nil
}

// addressOf takes an IPv6 address without brackets too, as vLLM writes it.
func addressOf(name string) (string, error) {
	colon := strings.LastIndexByte(name, ':')
	host, port := strings.Trim(name[:max(colon, 0)], "[]"), name[colon+1:]
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || host == "" {
		return "", errs.New(errs.ErrRange, "an engine's name is HOST:PORT, with the port that its get_rpc_port returns")
	}
	return net.JoinHostPort(host, port), nil
}

// refresh makes the segment's table one that was right at some time after since.
func (e *Engine) refresh(ctx context.Context, s *segment, since time.Duration) error {
	if l := s.loaded.Load(); l != nil {
		marker, err := s.peer.Open(ctx, l.marker)
		if err == nil {
			return marker.Close()
		} else if errors.Is(err, errs.ErrPeerLost) {
			return err
		}
	}
	select {
	case s.fetching <- struct{}{}:
		defer func() { <-s.fetching }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if l := s.loaded.Load(); l != nil && l.fetchedAt > since {
		return nil
	}
	fetchedAt := clock.Now()
	t, err := e.fetchTable(ctx, s.peer)
	if err != nil {
		return err
	}
	s.Load(&t.Snapshot)
	s.loaded.Store(&loaded{t.marker, t.first, fetchedAt})
	return nil
}

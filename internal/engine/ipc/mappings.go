package ipc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// Mappings is what an agent has mapped of one peer's memory.
type Mappings struct {
	peer     Peer
	dir      socketdir.Dir
	timeout  time.Duration
	scratch  scratch
	refusals refusals

	mu     sync.Mutex
	all    map[importKey]*imported
	closed bool
}

// NewMappings takes how long to wait for the peer's process to hand a mapping over. Its heartbeats say nothing of
// that socket, which a forked child or another process may have.
func NewMappings(peer Peer, dir socketdir.Dir, timeout time.Duration) *Mappings {
	return &Mappings{peer: peer, dir: dir, timeout: timeout, scratch: scratch{inUse: make(chan struct{}, plan.Width)}}
}

type importKey struct {
	token mapref.Token
	by    region.Importer
}

type imported struct {
	region.Import
	bytes *region.Region
	// holders are the remote regions that have used it. Nil stands for one that is never dropped.
	holders map[*region.Region]struct{}
}

func newImported(made region.Import) *imported {
	return &imported{made, made.Bytes(), make(map[*region.Region]struct{})}
}

// take returns a mapping, which lasts until its last holder is dropped.
func (ms *Mappings) take(ctx context.Context, holder *region.Region, key importKey) (*imported, error) {
	if known, err := ms.hold(holder, key, nil); known != nil || err != nil {
		return known, err
	}
	ctx, cancel := context.WithTimeout(ctx, ms.timeout)
	defer cancel()
	made, err := key.by.Import(ctx, ms.dir, key.token)
	if err != nil {
		return nil, err
	}
	fresh := newImported(made)
	held, err := ms.hold(holder, key, fresh)
	if held != fresh {
		err = errors.Join(err, made.Close())
	}
	return held, err
}

// hold adds a holder to the mapping that is there, or else to fresh, which may be nil.
func (ms *Mappings) hold(holder *region.Region, key importKey, fresh *imported) (*imported, error) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if ms.closed || (holder != nil && holder.Guard.Closing()) {
		return nil, view.ErrRegionClosed
	}
	held := ms.all[key]
	if held == nil || held.Closing() {
		maps.DeleteFunc(ms.all, func(_ importKey, i *imported) bool { return i.Closing() })
		if len(ms.all) == wire.MaxMappings {
			return nil, fmt.Errorf("%d of the peer's regions are mapped already", wire.MaxMappings)
		}
		held = fresh
		if held == nil {
			return nil, nil
		}
		if ms.all == nil {
			ms.all = make(map[importKey]*imported)
		}
		ms.all[key] = held
	}
	held.holders[holder] = struct{}{}
	return held, nil
}

// Drop unmaps what only the given remote region has used. That must be closing.
func (ms *Mappings) Drop(holder *region.Region) error {
	return ms.unmap(func(i *imported) bool {
		delete(i.holders, holder)
		return len(i.holders) == 0
	})
}

// Close unmaps everything, once the peer has no link, and so no write is being served.
func (ms *Mappings) Close() error {
	ms.mu.Lock()
	ms.closed = true
	ms.mu.Unlock()
	return errors.Join(ms.unmap(func(*imported) bool { return true }), ms.scratch.free())
}

// Reopen undoes Close, for a peer that has come back.
func (ms *Mappings) Reopen() {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.closed = false
}

func (ms *Mappings) unmap(unused func(*imported) bool) (err error) {
	var closing []*imported
	ms.mu.Lock()
	for key, i := range ms.all {
		if unused(i) {
			closing = append(closing, i)
			delete(ms.all, key)
		}
	}
	ms.mu.Unlock()
	for _, i := range closing {
		err = errors.Join(err, i.Close())
	}
	return err
}

// A scratch has the buffers in which a peer's writes wait to be confirmed. Each peer has its own, so one that is frozen
// holds up no other.
type scratch struct {
	inUse chan struct{} // has a value for each buffer

	mu   sync.Mutex
	idle map[region.DeviceImporter][]*imported
}

// with calls use with a buffer of wire.MaxMappedWrite bytes.
func (s *scratch) with(ctx context.Context, by region.DeviceImporter, use func(*region.Region) error) error {
	select {
	case s.inUse <- struct{}{}:
		defer func() { <-s.inUse }()
	case <-ctx.Done():
		return ctx.Err()
	}
	buffer := s.take(by)
	if buffer == nil {
		made, err := by.Scratch(wire.MaxMappedWrite)
		if err != nil {
			return errs.New(wire.ErrUnmapped, "%s", err.Error()) // of no other kind
		}
		buffer = newImported(made)
	}
	defer s.put(by, buffer)
	return use(buffer.bytes)
}

func (s *scratch) take(by region.DeviceImporter) (buffer *imported) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if idle := s.idle[by]; len(idle) > 0 {
		buffer, s.idle[by] = idle[0], idle[1:]
	}
	return buffer
}

func (s *scratch) put(by region.DeviceImporter, buffer *imported) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.idle == nil {
		s.idle = make(map[region.DeviceImporter][]*imported)
	}
	s.idle[by] = append(s.idle[by], buffer)
}

func (s *scratch) free() (err error) {
	for _, idle := range s.idle {
		for _, buffer := range idle {
			err = errors.Join(err, buffer.Close())
		}
	}
	s.idle = nil
	return err
}

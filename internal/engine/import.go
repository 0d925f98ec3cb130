package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file keeps what an agent has mapped of a peer's memory.

type imports struct {
	mu    sync.Mutex
	all   map[importKey]*imported
	ended bool
}

type importKey struct {
	ticket mapref.Token
	by     region.Importer
}

type imported struct {
	region.Import
	bytes *region.Region
	// holders are the remote regions that have used it. Nil stands for one that never lets go.
	holders map[*region.Region]struct{}
}

func newImported(made region.Import) *imported {
	return &imported{made, made.Bytes(), make(map[*region.Region]struct{})}
}

// take returns a mapping, which lasts until its last holder is dropped.
func (m *imports) take(ctx context.Context, patience time.Duration, holder *region.Region, key importKey) (*imported, error) {
	if known, err := m.hold(holder, key, nil); known != nil || err != nil {
		return known, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	made, err := key.by.Import(ctx, key.ticket)
	if err != nil {
		return nil, err
	}
	fresh := newImported(made)
	held, err := m.hold(holder, key, fresh)
	if held != fresh {
		err = errors.Join(err, made.Close())
	}
	return held, err
}

// hold adds a holder to the mapping that is there, or else to fresh, which may be nil.
func (m *imports) hold(holder *region.Region, key importKey, fresh *imported) (*imported, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ended || (holder != nil && holder.Guard.Closing()) {
		return nil, errRegionClosed
	}
	held := m.all[key]
	if held == nil || held.Closing() {
		maps.DeleteFunc(m.all, func(_ importKey, i *imported) bool { return i.Closing() })
		if len(m.all) == wire.MaxMappings {
			return nil, fmt.Errorf("%d of the peer's regions are mapped already", wire.MaxMappings)
		}
		held = fresh
		if held == nil {
			return nil, nil
		}
		if m.all == nil {
			m.all = make(map[importKey]*imported)
		}
		m.all[key] = held
	}
	held.holders[holder] = struct{}{}
	return held, nil
}

// drop follows the barring of the holder.
func (m *imports) drop(holder *region.Region) error {
	return m.unmap(func(i *imported) bool {
		delete(i.holders, holder)
		return len(i.holders) == 0
	})
}

func (m *imports) end() error {
	m.mu.Lock()
	m.ended = true
	m.mu.Unlock()
	return m.unmap(func(*imported) bool { return true })
}

// resume undoes end, for a peer that has come back.
func (m *imports) resume() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ended = false
}

func (m *imports) unmap(unused func(*imported) bool) (err error) {
	var closing []*imported
	m.mu.Lock()
	for key, i := range m.all {
		if unused(i) {
			closing = append(closing, i)
			delete(m.all, key)
		}
	}
	m.mu.Unlock()
	for _, i := range closing {
		err = errors.Join(err, i.Close())
	}
	return err
}

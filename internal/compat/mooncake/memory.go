package mooncake

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/mem/list"
)

// The registry has one back end, which is networked.
const backend addr.Backends = 1

// memory is an engine's own registrations.
type memory struct {
	agent    *engine.Agent
	registry *addr.Registry
	nothing  *list.List

	mu         sync.Mutex        // is held across each change, and each description
	buffers    map[uint64]buffer // by address
	registered uint64            // how many there have ever been
	// marker is an empty share that lasts until the next change. A peer opens it to see that its table is still right.
	// It is nil until a table needs it.
	marker *engine.Share
}

type buffer struct{ size, serial uint64 }

func (m *memory) open(agent *engine.Agent, mapsGPUs bool, log *slog.Logger) error {
	empty, err := agent.Register(nil)
	if err != nil {
		return err
	}
	m.agent, m.nothing, m.buffers = agent, list.Range(empty.Region, 0, 0), make(map[uint64]buffer)
	m.registry, err = addr.NewRegistry(agent, nil, mapsGPUs, log)
	return err
}

// Register lets peers read and write all of the rows, or none. Each may be host or GPU memory. One that overlaps another
// is ErrExists.
func (e *Engine) Register(rows []addr.Row) error {
	m := &e.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	sorted := slices.SortedFunc(slices.Values(rows), func(a, b addr.Row) int { return cmp.Compare(a.Addr, b.Addr) })
	for i, row := range sorted {
		switch {
		case row.Len == 0:
			return errs.New(errs.ErrRange, "the buffer at %#x has no bytes", row.Addr)
		case m.registry.Overlaps(addr.Unified, row), i > 0 && row.Addr-sorted[i-1].Addr < sorted[i-1].Len:
			return errs.New(errs.ErrExists, "the %d bytes at %#x overlap another buffer", row.Len, row.Addr)
		}
	}
	if err := m.registry.Register(addr.Registration{Kind: addr.Unified, Rows: rows, Backends: backend}); err != nil {
		return err
	}
	for _, row := range rows {
		m.registered++
		m.buffers[row.Addr] = buffer{row.Len, m.registered}
	}
	m.closeMarker()
	return nil
}

// Unregister undoes the registrations that start at the addresses. Once it returns, neither this engine nor a peer touches
// them, and the transfers that were under way on them fail. It skips an address at which none starts.
func (e *Engine) Unregister(addresses []uint64) error {
	m := &e.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	var rows []addr.Row
	var unknown error
	for _, address := range addresses {
		if b, ok := m.buffers[address]; ok {
			rows = append(rows, addr.Row{Addr: address, Len: b.size})
			delete(m.buffers, address)
		} else if unknown == nil {
			unknown = errs.New(errs.ErrNotFound, "no registered buffer starts at %#x", address)
		}
	}
	m.closeMarker()
	_, err := m.registry.Deregister(addr.Unified, rows, backend)
	return errors.Join(unknown, err)
}

func (m *memory) closeMarker() {
	if m.marker != nil {
		m.marker.Close()
		m.marker = nil
	}
}

// describe returns the present table.
func (m *memory) describe() (t table, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.marker == nil {
		m.marker, err = m.agent.Share(m.nothing, engine.ShareOptions{Readable: true})
		if err != nil {
			return t, err
		}
	}
	t = table{marker: m.marker.Name(), Snapshot: *m.registry.Snapshot()}
	for address, b := range m.buffers {
		if t.first == 0 || b.serial < m.buffers[t.first].serial {
			t.first = address
		}
	}
	return t, nil
}

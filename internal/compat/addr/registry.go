package addr

import (
	"container/list"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/bits"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/procmaps"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/store/cuda"
)

// A Registry is the table of an agent's own registrations. Its methods are safe for concurrent use.
// Closing the agent closes them all, but not the registry itself.
type Registry struct {
	Table
	retained

	agent     *engine.Agent
	openStore StoreOpener
	mapsGPUs  bool
	log       *slog.Logger
	fallbacks Reasons
	maps      procmaps.Querier
}

// A StoreOpener opens the file, block device or object that a row and its text name. The store starts at offset 0, and
// has size bytes unless it cannot grow to that. The sources of two stores are comparable, and are equal only if they
// are the same bytes.
type StoreOpener func(kind Kind, row Row, text string, size int64) (store ferry.Store, source any, err error)

// NewRegistry returns an empty registry. Without openStore, only memory can be registered. With mapsGPUs, peers on
// this host may map the GPU memory that they can reach, or that is written to them.
func NewRegistry(agent *engine.Agent, openStore StoreOpener, mapsGPUs bool, log *slog.Logger) (*Registry, error) {
	empty, err := agent.Register(nil)
	if err != nil {
		return nil, err
	}
	return &Registry{Table: Table{empty: empty}, agent: agent, openStore: openStore, mapsGPUs: mapsGPUs, log: log}, nil
}

// Close frees the descriptor by which the registry checks memory.
func (r *Registry) Close() { r.maps.Close() }

// localState is the part of an entry that only its owner has.
type localState struct {
	refs        refCounts
	forPeers    bool               // snapshots may give access to it
	share       *engine.Share      // nil until a snapshot needs it, unless the entry has conditions or is mappable
	exported    bool               // a snapshot has had the share's descriptor
	sharedSince uint64             // the generation in which forPeers was set
	hasNested   bool               // retainOrClose has found it around another entry
	retainedAt  *list.Element      // or nil
	conditions  []region.Condition // of its own registrations
}

// isShared reports whether the entry is registered for peers to reach.
func (e *entry) isShared() bool { return e.forPeers && e.refs.backends()&Networked != 0 }

// A Registration is what one call registers.
type Registration struct {
	Kind Kind
	Rows []Row
	// These two are nil, or have an element for each row. A row's conditions may be nil. They are read until the row is
	// deregistered.
	Texts      []string
	Conditions [][]region.Condition
	Backends   Backends
}

// Register registers all of the rows or none. Any peer with a snapshot can read the memory of a networked back end, and
// write it unless it is mapped read-only.
func (r *Registry) Register(reg Registration) error {
	if reg.Backends == 0 {
		return errs.New(errs.ErrRange, "a registration needs a back end")
	}
	maps := procmaps.Reader{Querier: &r.maps}
	defer maps.Close()
	made := make([]*entry, 0, 1) // which leaves the stack only for several rows
	for i, row := range reg.Rows {
		var text string
		if reg.Texts != nil {
			text = reg.Texts[i]
		}
		e, err := r.open(reg.Kind, row, text, &maps)
		if err != nil {
			return errors.Join(fmt.Errorf("descriptor %d, %v %v: %w", i, reg.Kind, row, err), closeEntries(made))
		}
		made = append(made, e)
	}
	if err := closeEntries(r.insert(made, reg)); err != nil { // not returned, since an error says that nothing has been registered
		r.log.Warn("a duplicate region could not be closed", "cause", err)
	}
	return nil
}

// unbounded is the extent of storage that is registered with no length.
var unbounded = map[Kind]uint64{File: 1 << 62, Block: 1 << 62, Object: 10_000 * 5 << 30}

// open makes the region that a registration stands for. A store's region starts at offset 0.
func (r *Registry) open(kind Kind, row Row, text string, maps *procmaps.Reader) (e *entry, err error) {
	if row.Addr > math.MaxInt64 || row.Len > math.MaxInt64-row.Addr {
		return nil, errs.New(errs.ErrRange, "it ends past 2^63")
	}
	e = &entry{kind: kind, Row: row, end: row.Addr + row.Len}
	if kind.isMemory() {
		e.base = row.Addr
	} else if row.Len == 0 {
		e.end = max(unbounded[kind], row.Addr)
	}
	var store ferry.Store
	switch {
	case kind == DRAM || (kind == VRAM && row.Len == 0):
		e.region, err = r.openHost(row, maps)
		return e, err
	case kind == Unified:
		e.region, err = r.openHost(row, maps) // which refuses a GPU's addresses, since the host cannot read them
		if err == nil {
			return e, nil
		}
		notHost := err
		store, err = cuda.Wrap(uintptr(row.Addr), int64(row.Len))
		if err != nil {
			err = errs.Also(notHost, err)
		}
	case kind == VRAM:
		store, err = cuda.Wrap(uintptr(row.Addr), int64(row.Len))
	case kind <= File && r.openStore != nil:
		store, e.source, err = r.openStore(kind, row, text, int64(e.end))
	default:
		err = errs.New(errs.ErrRange, "there is no such memory type")
	}
	if err != nil {
		return nil, err
	}
	e.end = min(e.end, e.base+uint64(store.Size()))
	e.region, err = r.agent.Attach(store)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return e, nil
}

// openHost makes a read-only region of a mapping that is read-only.
func (r *Registry) openHost(row Row, maps *procmaps.Reader) (*engine.Region, error) {
	var memory []byte
	access, mapped := maps.Access(row.Addr, row.Len)
	if mapped && row.Len > 0 {
		memory = hostmem.MappedAt(uintptr(row.Addr), int(row.Len))
	} else {
		var err error
		memory, err = hostmem.At(uintptr(row.Addr), int(row.Len))
		if err != nil {
			return nil, err
		}
	}
	if access == procmaps.None {
		return nil, errs.New(errs.ErrRange, "not all of it can be read, so it is not host memory")
	}
	return r.agent.RegisterAs(memory, access == procmaps.ReadWrite)
}

// insert adds the entries, and returns the duplicates. A duplicate only adds a reference to the earlier entry, so that
// lists and snapshots stay valid until both are deregistered.
func (r *Registry) insert(made []*entry, reg Registration) (duplicates []*entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.generation++
	for i, e := range made {
		if earlier := r.duplicateOf(e); earlier != nil {
			duplicates, e = append(duplicates, e), earlier
		}
		if e.refs.backends() == 0 {
			r.add(e)
		}
		if !e.forPeers && reg.Backends&Networked != 0 && reg.Kind.isMemory() {
			e.forPeers, e.sharedSince = true, r.generation
		}
		if reg.Conditions != nil && reg.Conditions[i] != nil {
			e.conditions = reg.Conditions[i]
		}
		e.region.Require(e.conditions)
		e.refs.add(reg.Backends, 1)
		e.generation = r.generation
		// Conditions may not hold when a snapshot is taken. And the source of a mapped write may never be in one.
		if (e.conditions != nil || r.isMappable(e)) && e.isShared() {
			r.makeShare(e)
		}
		if !e.forPeers || e.isShared() {
			r.dropRetained(e)
		}
	}
	return duplicates
}

// duplicateOf returns the earlier entry that e repeats, or nil.
func (r *Registry) duplicateOf(e *entry) *entry {
	if same := r.latest(e.kind, e.Row); same != nil && same.source == e.source {
		return same
	}
	return r.retainedLike(e)
}

// Deregister undoes one registration of each row with each of the back ends or, if none is named, with each that has
// it. It reports for each row whether its last registration has gone.
//
// Once it returns, nothing touches deregistered memory, and no peer touches memory that has no networked back end.
// Transfers that still need it fail. It waits for peers to unmap GPU memory: see [Registry.AwaitUnmapped].
func (r *Registry) Deregister(kind Kind, rows []Row, from Backends) (gone []bool, err error) {
	if kind == VRAM || kind == Unified {
		defer r.AwaitUnmapped(clock.Now())
	}
	var closing closeList
	gone = make([]bool, len(rows))
	r.mu.Lock()
	r.generation++
	for i, row := range rows {
		if !r.unref(kind, row, from, &closing) {
			err = notRegistered(i, kind, row)
		}
		gone[i] = r.latest(kind, row) == nil
	}
	err = errors.Join(err, r.trim())
	r.mu.Unlock()
	return gone, errors.Join(err, closing.close())
}

// unref drops each back end's reference from the oldest entry that has one, and reports whether all had one.
func (r *Registry) unref(kind Kind, row Row, from Backends, closing *closeList) bool {
	same := r.at(kind, row)
	if len(same) == 0 {
		return false
	}
	if from == 0 {
		from = same[0].refs.backends()
	}
	changed := make([]*entry, 0, 1)
	for i := 0; i < len(same) && from != 0; i++ {
		if had := same[i].refs.backends() & from; had != 0 {
			same[i].refs.add(had, -1)
			changed, from = append(changed, same[i]), from&^had
		}
	}
	for _, e := range changed {
		if e.refs.backends() == 0 {
			r.remove(e)
			e.conditions = nil
		}
		r.afterUnref(e, closing)
	}
	return from == 0
}

func notRegistered(index int, kind Kind, row Row) error {
	return errs.New(errs.ErrNotFound, "descriptor %d, %v %v, is not exactly one that is registered with those back ends", index, kind, row)
}

// A closeList is what to close after the table is unlocked, since closing waits for chunks in flight.
type closeList struct {
	shares  []*engine.Share
	entries []*entry
}

// addShare closes an entry to peers.
func (x *closeList) addShare(e *entry) {
	if e.share != nil {
		x.shares = append(x.shares, e.share)
	}
	e.forPeers, e.share, e.exported = false, nil, false
}

func (x *closeList) close() error {
	for _, s := range x.shares {
		s.Close()
	}
	return closeEntries(x.entries)
}

func closeEntries(entries []*entry) (err error) {
	for _, e := range entries {
		err = errors.Join(err, e.region.Close())
	}
	return err
}

// refCounts counts how many times each back end has registered an entry.
type refCounts struct {
	counts [16]int32
	set    Backends // those whose count is not zero
}

func (c *refCounts) add(to Backends, n int32) {
	for ; to != 0; to &= to - 1 {
		i := bits.TrailingZeros16(uint16(to))
		c.counts[i] += n
		c.set &^= 1 << i
		if c.counts[i] > 0 {
			c.set |= 1 << i
		}
	}
}

func (c *refCounts) backends() Backends { return c.set }

package nixl

import (
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/engine"
)

// A Kind is one of NIXL's memory types, by its number there.
type Kind uint32

// The kinds.
const (
	DRAM Kind = iota
	VRAM
	Block
	Object
	File
)

func (k Kind) String() string {
	if names := [...]string{"DRAM", "VRAM", "BLOCK", "OBJ", "FILE"}; int(k) < len(names) {
		return names[k]
	}
	return fmt.Sprint("memory type ", uint32(k))
}

func (k Kind) isMemory() bool { return k == DRAM || k == VRAM }

// A Row is a descriptor, laid out as in an N x 3 array. In storage, Addr is an offset.
type Row struct{ Addr, Len, Device uint64 }

func (r Row) String() string { return fmt.Sprintf("(%#x, %d, %d)", r.Addr, r.Len, r.Device) }

// A StridedRow is Count descriptors that start Stride bytes apart, laid out as in an N x 5 array.
type StridedRow struct {
	Row
	Stride, Count uint64
}

func (r StridedRow) String() string {
	return fmt.Sprintf("(%#x, %d, %d, %d, %d)", r.Addr, r.Len, r.Device, r.Stride, r.Count)
}

// An entry is one registration, of this agent's or a peer's.
type entry struct {
	kind Kind
	Row
	region    *engine.Region
	base, end uint64 // the address of the region's first byte, and the one after the registration's last
	edition   uint64 // of its owner's table, when it was made or last heard of
	source    string // tells apart files or objects that are registered under one device
	listed    bool   // a list may refer to its region

	ownership // of a local one
}

// A table finds the registration that an address lies in.
type table struct {
	mu      sync.Mutex
	rows    map[rowKey][]*entry
	inForce index          // the last entry of each row
	blank   *engine.Region // has no bytes, and stands in for every descriptor that has none
	// edition counts the changes to a local table. For a peer's, it is that of the latest metadata that told of all.
	edition uint64
}

type rowKey struct {
	kind Kind
	Row
}

// at returns the entries with exactly this row, oldest first. Only files and objects have more than one.
func (t *table) at(kind Kind, row Row) []*entry { return t.rows[rowKey{kind, row}] }

// latest returns the one of them that is in force, or nil.
func (t *table) latest(kind Kind, row Row) *entry {
	if same := t.at(kind, row); len(same) > 0 {
		return same[len(same)-1]
	}
	return nil
}

// add puts an entry in force.
func (t *table) add(e *entry) {
	if t.rows == nil {
		t.rows = make(map[rowKey][]*entry)
	}
	if earlier := t.latest(e.kind, e.Row); earlier != nil {
		t.inForce.remove(earlier)
	}
	t.rows[rowKey{e.kind, e.Row}] = append(t.at(e.kind, e.Row), e)
	t.inForce.add(e)
}

// remove undoes add.
func (t *table) remove(e *entry) {
	key, wasInForce := rowKey{e.kind, e.Row}, t.latest(e.kind, e.Row) == e
	at := slices.Index(t.rows[key], e)
	t.rows[key] = slices.Delete(t.rows[key], at, at+1)
	if len(t.rows[key]) == 0 {
		delete(t.rows, key)
	}
	if !wasInForce {
		return
	}
	t.inForce.remove(e)
	if earlier := t.latest(e.kind, e.Row); earlier != nil {
		t.inForce.add(earlier)
	}
}

// all returns the entries that are in force.
func (t *table) all() (all []*entry) {
	for where := range t.inForce.roots {
		all = slices.AppendSeq(all, t.inForce.spanning(where, math.MaxUint64, 0))
	}
	return all
}

// find returns the innermost entry that covers the row, or nil. So what is made for a view does not depend on the
// registration around it. The answer is the same for a row of this length that starts further on, up to limit.
func (t *table) find(kind Kind, row Row) (found *entry, limit uint64) {
	where, end := space{kind, row.Device}, row.Addr+row.Len
	if end < row.Addr {
		return nil, 0
	}
	limit = t.inForce.nextStart(where, row.Addr) - 1
	var source string
	if !kind.isMemory() {
		meant := t.meant(kind, row)
		if meant == nil {
			return nil, 0
		}
		source, limit = meant.source, min(limit, meant.end-row.Len)
	}
	for e := range t.inForce.spanning(where, row.Addr, end) {
		if e.source == source {
			return e, min(limit, e.end-row.Len)
		}
	}
	return nil, 0
}

// meant returns an entry of the file or object that a row stands for, or nil. A device's number may have passed
// from one to another, so that is the latest to cover the row, unless an object has exactly this row.
func (t *table) meant(kind Kind, row Row) (latest *entry) {
	for e := range t.inForce.spanning(space{kind, row.Device}, row.Addr, row.Addr+row.Len) {
		if kind == Object && e.Row == row {
			return e
		} else if latest == nil || e.edition > latest.edition {
			latest = e
		}
	}
	return latest
}

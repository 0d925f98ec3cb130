package dropin

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"sort"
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

	// These are for a local one.
	source string // tells apart files or objects that are registered under one row
	share  *engine.Share
	holds  int
}

// A table finds the registration that an address lies in.
type table struct {
	mu      sync.Mutex
	shelves map[space]*shelf
	// edition counts the changes to a local table. For a peer's, it is that of the latest metadata that told of all.
	edition uint64
}

// A space is where addresses can be compared.
type space struct {
	kind   Kind
	device uint64
}

type shelf struct {
	entries map[Row][]*entry // the last of each is in force
	// sorted is in order of address, and is made again after a change. furthest has, for each of those, the one
	// that reaches furthest among it and those before it. So no registration hides another.
	sorted, furthest []*entry
	mixed            bool // those are not all of one file or object
}

// at returns the entries with exactly this row.
func (t *table) at(kind Kind, row Row) []*entry {
	if s := t.shelves[space{kind, row.Device}]; s != nil {
		return s.entries[row]
	}
	return nil
}

// set replaces them.
func (t *table) set(kind Kind, row Row, entries ...*entry) {
	where := space{kind, row.Device}
	s := t.shelves[where]
	if s == nil {
		if t.shelves == nil {
			t.shelves = make(map[space]*shelf)
		}
		s = &shelf{entries: make(map[Row][]*entry)}
		t.shelves[where] = s
	}
	s.sorted, s.furthest, s.entries[row] = nil, nil, entries
	if len(entries) == 0 {
		if delete(s.entries, row); len(s.entries) == 0 {
			delete(t.shelves, where)
		}
	}
}

// all returns the entries that are in force.
func (t *table) all() (all []*entry) {
	for _, s := range t.shelves {
		s.index()
		all = append(all, s.sorted...)
	}
	return all
}

func (s *shelf) index() {
	if s.sorted != nil {
		return
	}
	for _, same := range s.entries {
		s.sorted = append(s.sorted, same[len(same)-1])
	}
	slices.SortFunc(s.sorted, func(e, f *entry) int { return cmp.Or(cmp.Compare(e.Addr, f.Addr), cmp.Compare(f.Len, e.Len)) })
	s.mixed = slices.ContainsFunc(s.sorted, func(e *entry) bool { return e.source != s.sorted[0].source })
	s.furthest = slices.Clone(s.sorted)
	for i := 1; i < len(s.furthest); i++ {
		if s.furthest[i-1].end >= s.furthest[i].end {
			s.furthest[i] = s.furthest[i-1]
		}
	}
}

func (e *entry) covers(row Row) bool {
	return row.Device == e.Device && row.Addr >= e.Addr && row.Addr <= e.end && row.Len <= e.end-row.Addr
}

// upTo counts the entries that start at the address or before.
func (s *shelf) upTo(address uint64) int {
	s.index()
	return sort.Search(len(s.sorted), func(i int) bool { return s.sorted[i].Addr > address })
}

// spanning yields the entries that start at start or before, and end at end or after.
func (s *shelf) spanning(start, end uint64) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for i := s.upTo(start) - 1; i >= 0 && s.furthest[i].end >= end; i-- {
			if s.sorted[i].end >= end && !yield(s.sorted[i]) {
				return
			}
		}
	}
}

// overlapping returns the entries of memory that have a byte of the row.
func (t *table) overlapping(kind Kind, row Row) []*entry {
	s := t.shelves[space{kind, row.Device}]
	if s == nil || row.Len == 0 {
		return nil
	}
	return slices.Collect(s.spanning(row.Addr+row.Len-1, row.Addr+1))
}

// find returns the outermost entry that covers the row, or nil. A device's number may have passed to another file or
// object, though, and then it is the latest, unless an object has exactly this row.
func (t *table) find(kind Kind, row Row) *entry {
	s := t.shelves[space{kind, row.Device}]
	if s == nil {
		return nil
	}
	n := s.upTo(row.Addr)
	if n == 0 || !s.furthest[n-1].covers(row) {
		return nil
	}
	found := s.furthest[n-1]
	if !s.mixed {
		return found
	}
	for e := range s.spanning(row.Addr, row.Addr+row.Len) {
		if kind == Object && e.Row == row {
			return e
		} else if e.edition > found.edition {
			found = e
		}
	}
	return found
}

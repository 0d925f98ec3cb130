package addr

import (
	"math"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/mem/list"
)

// An entry is one registration, of this agent's or a peer's.
type entry struct {
	kind Kind
	Row
	region     *engine.Region
	base, end  uint64 // the address of the region's first byte, and the one after the registration's last
	generation uint64 // of its owner's registry, when it was registered or last in a snapshot
	source     any    // tells apart files or objects that are registered under one device
	listed     bool   // a list may refer to its region

	localState // unused in a Remote
}

// A Table finds the registration that an address lies in.
type Table struct {
	mu     sync.Mutex
	rows   map[rowKey][]*entry
	active index          // the last entry of each row
	empty  *engine.Region // the region of every row of length zero
	// generation counts the changes to a Registry. In a Remote, it is that of the latest complete snapshot.
	generation uint64
}

type rowKey struct {
	kind Kind
	Row
}

// at returns the entries with exactly this row, oldest first. Only files and objects have more than one.
func (t *Table) at(kind Kind, row Row) []*entry { return t.rows[rowKey{kind, row}] }

// latest returns the active one of them, or nil.
func (t *Table) latest(kind Kind, row Row) *entry {
	if same := t.at(kind, row); len(same) > 0 {
		return same[len(same)-1]
	}
	return nil
}

// add makes an entry the active one for its row.
func (t *Table) add(e *entry) {
	if t.rows == nil {
		t.rows = make(map[rowKey][]*entry)
	}
	same := t.at(e.kind, e.Row)
	if len(same) > 0 {
		t.active.remove(same[len(same)-1])
	}
	t.rows[rowKey{e.kind, e.Row}] = append(same, e)
	t.active.add(e)
}

// remove undoes add.
func (t *Table) remove(e *entry) {
	key := rowKey{e.kind, e.Row}
	same := t.rows[key]
	at := slices.Index(same, e)
	same = slices.Delete(same, at, at+1)
	if len(same) == 0 {
		delete(t.rows, key)
	} else {
		t.rows[key] = same
	}
	if at < len(same) { // it was not the active one
		return
	}
	t.active.remove(e)
	if at > 0 {
		t.active.add(same[at-1])
	}
}

// all returns the active entries.
func (t *Table) all() (all []*entry) {
	for where := range t.active.roots {
		all = slices.AppendSeq(all, t.active.covering(where, math.MaxUint64, 0))
	}
	return all
}

// Overlaps reports whether a registration has a byte in common with the row.
func (t *Table) Overlaps(kind Kind, row Row) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for range t.active.overlapping(&entry{kind: kind, Row: row, end: row.Addr + row.Len}) {
		return true
	}
	return false
}

// find returns the innermost entry that covers the row, or nil, so that a list for a nested registration does not
// depend on the outer one. The result is the same for any row of this length that starts later, up to limit.
func (t *Table) find(kind Kind, row Row) (found *entry, limit uint64) {
	where, end := space{kind, row.Device}, row.Addr+row.Len
	if end < row.Addr {
		return nil, 0
	}
	limit = t.active.nextStart(where, row.Addr) - 1
	var source any
	if !kind.isMemory() {
		store := t.storeFor(kind, row)
		if store == nil {
			return nil, 0
		}
		source, limit = store.source, min(limit, store.end-row.Len)
	}
	for e := range t.active.covering(where, row.Addr, end) {
		if e.source == source {
			return e, min(limit, e.end-row.Len)
		}
	}
	return nil, 0
}

// storeFor returns an entry of the file or object that a row refers to, or nil. Device numbers get reused, so that is
// the latest entry to cover the row, unless an object has exactly this row.
func (t *Table) storeFor(kind Kind, row Row) (latest *entry) {
	for e := range t.active.covering(space{kind, row.Device}, row.Addr, row.Addr+row.Len) {
		if kind == Object && e.Row == row {
			return e
		} else if latest == nil || e.generation > latest.generation {
			latest = e
		}
	}
	return latest
}

// List returns a piece for each row. It keeps no reference to rows, and does not wait on the network.
func (t *Table) List(kind Kind, rows []Row) (ferry.List, error) { return public(t.resolve(kind, rows)) }

// StridedList is List for rows that each stand for many pieces. Its time and space do not depend on their counts.
func (t *Table) StridedList(kind Kind, rows []StridedRow) (ferry.List, error) {
	return public(t.resolveStrided(kind, rows))
}

func public(l *list.List, err error) (out ferry.List, _ error) {
	if err == nil {
		hook.Point(&out, l)
	}
	return out, err
}

// resolve returns a list with a piece for each row. Rows that step evenly through a registration take no space.
func (t *Table) resolve(kind Kind, rows []Row) (*list.List, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(rows) == 1 && rows[0].Len > 0 { // a builder would take longer than the search
		if e, _ := t.find(kind, rows[0]); e != nil {
			e.listed = true
			return list.Range(e.region.Region, int64(rows[0].Addr-e.base), int64(rows[0].Len)), nil
		}
	}
	out := list.NewBuilder()
	var e *entry
	for at := 0; at < len(rows); {
		first := rows[at]
		if first.Len == 0 { // wherever it points, as an empty tensor's descriptor points nowhere
			out.Add(t.empty.Region, 0, 0, 0, 1)
			at++
			continue
		}
		var limit uint64
		if kind == Unified && e.covers(first) { // nothing is nested in it, so there is no need to search
			limit = e.end - first.Len
		} else {
			e, limit = t.find(kind, first)
		}
		if e == nil {
			return nil, errs.New(errs.ErrNotFound, "descriptor %d, %v %v, lies in no registration", at, kind, first)
		}
		count, stride := evenRows(rows[at:], limit)
		e.addTo(out, StridedRow{first, stride, uint64(count)})
		at += count
	}
	l := out.List()
	return l, l.Err()
}

// evenRows counts the leading rows that differ only by a constant step forwards, and start at limit or before.
func evenRows(rows []Row, limit uint64) (count int, stride uint64) {
	want := rows[0]
	if len(rows) == 1 || rows[1].Addr < want.Addr {
		return 1, 0
	}
	stride = rows[1].Addr - want.Addr
	for count = 1; count < len(rows) && stride <= limit-want.Addr; count++ {
		want.Addr += stride
		if rows[count] != want {
			break
		}
	}
	return count, stride
}

// resolveStrided returns a list with the pieces of each row, which must all lie in one registration.
func (t *Table) resolveStrided(kind Kind, rows []StridedRow) (*list.List, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	out := list.NewBuilder()
	for i, row := range rows {
		// No registration can cover such a row, so it is not found like any other.
		if row.Count == 0 || row.Count > math.MaxInt64 || row.Stride < row.Len {
			return nil, errs.New(errs.ErrNotFound, "row %d, %v %v, needs a count, and a stride of at least its length", i, kind, row)
		}
		if row.Len == 0 {
			out.Add(t.empty.Region, 0, 0, 0, int(row.Count))
			continue
		}
		var outer *entry
		if row.Stride <= math.MaxInt64 && row.Count-1 <= (math.MaxInt64-row.Len)/row.Stride {
			outer, _ = t.find(kind, Row{row.Addr, (row.Count-1)*row.Stride + row.Len, row.Device})
		}
		if outer == nil {
			return nil, errs.New(errs.ErrNotFound, "row %d, %v %v, does not lie in one registration", i, kind, row)
		}
		for row.Count > 0 { // once, unless it crosses nested registrations
			e, limit := t.find(kind, row.Row)
			count := min(row.Count, (limit-row.Addr)/row.Stride+1)
			e.addTo(out, StridedRow{row.Row, row.Stride, count})
			row.Addr, row.Count = row.Addr+count*row.Stride, row.Count-count
		}
	}
	l := out.List()
	return l, l.Err()
}

// covers is false for a nil entry.
func (e *entry) covers(row Row) bool {
	return e != nil && e.Device == row.Device && e.Addr <= row.Addr && row.Addr <= e.end && row.Len <= e.end-row.Addr
}

// addTo appends pieces that the entry covers.
func (e *entry) addTo(out *list.Builder, row StridedRow) {
	e.listed = true
	out.Add(e.region.Region, int64(row.Addr-e.base), int64(row.Len), int64(row.Stride), int(row.Count))
}

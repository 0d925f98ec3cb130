package dropin

import (
	"cmp"
	"fmt"
	"math"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/errs"
	"github.com/ferry-xfer/ferry/internal/hook"
	"github.com/ferry-xfer/ferry/internal/list"
)

// List returns a piece for each row, in the registrations of the named agent. This one goes by its name or by none.
// It keeps nothing of rows, and does not wait on the network.
func (a *Agent) List(owner string, kind Kind, rows []Row) (ferry.List, error) {
	return a.listIn(owner, func(t *table) (*list.List, error) { return t.resolve(kind, rows) })
}

// StridedList is List for rows that each stand for many pieces. Its time and space do not depend on their counts.
func (a *Agent) StridedList(owner string, kind Kind, rows []StridedRow) (ferry.List, error) {
	return a.listIn(owner, func(t *table) (*list.List, error) { return t.resolveStrided(kind, rows) })
}

func (a *Agent) listIn(owner string, resolve func(*table) (*list.List, error)) (front ferry.List, err error) {
	t := &a.local
	if owner = cmp.Or(owner, a.engine.Name()); owner != a.engine.Name() {
		r, err := a.remote(owner)
		if err != nil {
			return front, err
		}
		t = &r.table
	}
	l, err := resolve(t)
	if err != nil {
		return front, fmt.Errorf("agent %q: %w", owner, err)
	}
	hook.Point(&front, l)
	return front, nil
}

// Prepare is the usual one, for lists whose pieces must pair up.
func (a *Agent) Prepare(dst, src ferry.List) (*ferry.Request, error) {
	if dst.Err() == nil && src.Err() == nil {
		if dst.Len() != src.Len() || dst.Len() == 0 {
			return nil, errs.New(errs.ErrRange, "the destination has %d descriptors and the source has %d", dst.Len(), src.Len())
		}
		if at := hook.Follow(dst).Unlike(hook.Follow(src)); at >= 0 {
			return nil, errs.New(errs.ErrRange, "the descriptors of pair %d differ in length", at)
		}
	}
	return a.front.Prepare(dst, src)
}

// resolve returns a list with a piece for each row. Rows that step evenly through a registration take no space.
func (t *table) resolve(kind Kind, rows []Row) (*list.List, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	out := list.NewBuilder()
	for at := 0; at < len(rows); {
		first := rows[at]
		e := t.find(kind, first)
		if e == nil {
			return nil, errs.New(errs.ErrNotFound, "descriptor %d, %v %v, lies in no registration", at, kind, first)
		}
		count, stride := 1, uint64(0)
		if kind.isMemory() || !t.shelves[space{kind, first.Device}].mixed {
			count, stride = evenRows(rows[at:], e.end-first.Len)
		}
		out.Add(e.region.Region, int64(first.Addr-e.base), int64(first.Len), int64(stride), count)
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
		if want.Addr += stride; rows[count] != want {
			break
		}
	}
	return count, stride
}

// resolveStrided returns a list with the pieces of each row, which must all lie in one registration.
func (t *table) resolveStrided(kind Kind, rows []StridedRow) (*list.List, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	out := list.NewBuilder()
	for i, row := range rows {
		// NIXL reports these as not found too.
		if row.Count == 0 || row.Len == 0 || row.Stride < row.Len {
			return nil, errs.New(errs.ErrNotFound, "row %d, %v %v, needs a length, a count, and a stride of at least that length", i, kind, row)
		}
		var e *entry
		if row.Stride <= math.MaxInt64 && row.Count-1 <= (math.MaxInt64-row.Len)/row.Stride {
			e = t.find(kind, Row{row.Addr, (row.Count-1)*row.Stride + row.Len, row.Device})
		}
		if e == nil {
			return nil, errs.New(errs.ErrNotFound, "row %d, %v %v, does not lie in one registration", i, kind, row)
		}
		out.Add(e.region.Region, int64(row.Addr-e.base), int64(row.Len), int64(row.Stride), int(row.Count))
	}
	l := out.List()
	return l, l.Err()
}

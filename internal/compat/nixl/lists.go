package nixl

import (
	"cmp"
	"fmt"
	"math"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/mem/list"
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
	t := &a.local.table
	owner = cmp.Or(owner, a.engine.Name())
	if owner != a.engine.Name() {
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
		if first.Len == 0 { // wherever it points, as an empty tensor's descriptor points nowhere
			out.Add(t.blank.Region, 0, 0, 0, 1)
			at++
			continue
		}
		e, limit := t.find(kind, first)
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
func (t *table) resolveStrided(kind Kind, rows []StridedRow) (*list.List, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	out := list.NewBuilder()
	for i, row := range rows {
		// NIXL reports these as not found too.
		if row.Count == 0 || row.Count > math.MaxInt64 || row.Stride < row.Len {
			return nil, errs.New(errs.ErrNotFound, "row %d, %v %v, needs a count, and a stride of at least its length", i, kind, row)
		}
		if row.Len == 0 {
			out.Add(t.blank.Region, 0, 0, 0, int(row.Count))
			continue
		}
		var around *entry
		if row.Stride <= math.MaxInt64 && row.Count-1 <= (math.MaxInt64-row.Len)/row.Stride {
			around, _ = t.find(kind, Row{row.Addr, (row.Count-1)*row.Stride + row.Len, row.Device})
		}
		if around == nil {
			return nil, errs.New(errs.ErrNotFound, "row %d, %v %v, does not lie in one registration", i, kind, row)
		}
		for row.Count > 0 { // once, unless views lie in its way
			e, limit := t.find(kind, row.Row)
			count := min(row.Count, (limit-row.Addr)/row.Stride+1)
			e.addTo(out, StridedRow{row.Row, row.Stride, count})
			row.Addr, row.Count = row.Addr+count*row.Stride, row.Count-count
		}
	}
	l := out.List()
	return l, l.Err()
}

// addTo appends pieces that the entry covers.
func (e *entry) addTo(out *list.Builder, row StridedRow) {
	e.listed = true
	out.Add(e.region.Region, int64(row.Addr-e.base), int64(row.Len), int64(row.Stride), int(row.Count))
}

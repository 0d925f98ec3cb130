package nixl

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
)

// Register registers all of the rows or none. A text is the key of an object, or the modes and path of a file.
func (a *Agent) Register(r addr.Registration) error { return a.local.Register(r) }

// Deregister is [addr.Registry.Deregister].
func (a *Agent) Deregister(kind addr.Kind, rows []addr.Row, from addr.Backends) (gone []bool, err error) {
	return a.local.Deregister(kind, rows, from)
}

// closeRegistry frees the descriptors that registering has opened.
func (a *Agent) closeRegistry() {
	if a.local != nil {
		a.local.Close()
	}
	a.paths.close()
}

// openStore is the agent's [addr.StoreOpener]. An object with no key is named by its device number.
func (a *Agent) openStore(kind addr.Kind, row addr.Row, text string, size int64) (store ferry.Store, source any, err error) {
	if kind == addr.Object {
		key := cmp.Or(text, strconv.FormatUint(row.Device, 10))
		store, err = a.openObject(key, size)
		return store, key, err
	}
	if rest, ok := strings.CutPrefix(text, gusliPrefix); ok && kind == addr.Block {
		return openGUSLI(row, rest, size)
	}
	f := fileRow{paths: &a.paths, kind: kind, Row: row, size: size}
	store, err = f.open(text)
	return store, f.source, err
}

// List returns a piece for each row, in the registrations of the named agent. This one goes by its name or by none.
// It keeps nothing of rows, and does not wait on the network.
func (a *Agent) List(owner string, kind addr.Kind, rows []addr.Row) (ferry.List, error) {
	return a.listIn(owner, func(t *addr.Table) (ferry.List, error) { return t.List(kind, rows) })
}

// StridedList is List for rows that each stand for many pieces. Its time and space do not depend on their counts.
func (a *Agent) StridedList(owner string, kind addr.Kind, rows []addr.StridedRow) (ferry.List, error) {
	return a.listIn(owner, func(t *addr.Table) (ferry.List, error) { return t.StridedList(kind, rows) })
}

func (a *Agent) listIn(owner string, resolve func(*addr.Table) (ferry.List, error)) (ferry.List, error) {
	t := &a.local.Table
	owner = cmp.Or(owner, a.engine.Name())
	if owner != a.engine.Name() {
		r, err := a.remote(owner)
		if err != nil {
			return ferry.List{}, err
		}
		t = &r.Table
	}
	l, err := resolve(t)
	if err != nil {
		return ferry.List{}, fmt.Errorf("agent %q: %w", owner, err)
	}
	return l, nil
}

// Prepare is the usual one, for lists whose pieces must pair up.
func (a *Agent) Prepare(dst, src ferry.List) (*ferry.Request, error) {
	if dst.Err() == nil && src.Err() == nil {
		if dst.Len() != src.Len() || dst.Len() == 0 {
			return nil, errs.New(errs.ErrRange, "the destination has %d descriptors and the source has %d", dst.Len(), src.Len())
		}
		if at := hook.Follow(dst).FirstSizeMismatch(hook.Follow(src)); at >= 0 {
			return nil, errs.New(errs.ErrRange, "the descriptors of pair %d differ in length", at)
		}
	}
	return a.public.Prepare(dst, src)
}

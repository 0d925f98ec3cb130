package addr

import (
	"container/list"
	"slices"

	"github.com/ferry-xfer/ferry/internal/mem/region"
)

// Lists and peers reach memory through the innermost registration that covers it. If a nested one is deregistered and
// an outer one is not, the memory is still registered, so they must keep working. The nested entry's region is
// therefore retained until nothing covers it, and so is its share if peers know the outer one. Meanwhile it uses the
// outer entry's conditions, since the caller frees the words of its own.

// maxRetained bounds the retained entries, since an agent cannot know when its peers are done with one.
const maxRetained = 1 << 14

// retained are the entries that have a region or a share to which no back end has a reference.
type retained struct {
	nested index
	queue  list.List // oldest first
}

// afterUnref retains or closes an entry that has lost a reference, and the retained entries inside it.
func (r *Registry) afterUnref(e *entry, closing *closeList) {
	if e.isShared() {
		return
	}
	r.dropRetained(e)
	if e.hasNested { // otherwise other entries cover them, and there may be thousands
		for _, inner := range slices.Collect(r.nested.overlapping(e)) {
			r.retainOrClose(inner, closing)
		}
	}
	r.retainOrClose(e, closing)
}

// retainOrClose deals with the region and the share of an entry, if no back end needs them.
func (r *Registry) retainOrClose(e *entry, closing *closeList) {
	var covered, coveredForPeers bool
	var inherited []region.Condition
	for outer := range r.active.covering(e.space(), e.Addr, e.end) {
		if outer != e && outer.source == e.source && e.end > e.Addr {
			covered, coveredForPeers, outer.hasNested = true, outer.exported && outer.isShared(), true
			if inherited == nil {
				inherited = outer.conditions
			}
		}
		if coveredForPeers {
			break
		}
	}
	keepsShare, keepsRegion := e.exported && coveredForPeers, covered && e.listed && e.refs.backends() == 0
	switch {
	case !keepsShare && !keepsRegion:
		r.closeEntry(e, closing)
		return
	case !keepsShare:
		closing.addShare(e)
	}
	if e.refs.backends() == 0 {
		e.region.Require(inherited)
	}
	if e.retainedAt == nil {
		e.retainedAt = r.queue.PushBack(e)
		r.nested.add(e)
	}
}

// closeEntry closes the entry, or only its share if storage back ends still refer to it.
func (r *Registry) closeEntry(e *entry, closing *closeList) {
	r.dropRetained(e)
	if e.refs.backends() == 0 {
		e.region.Require(nil)
		closing.entries = append(closing.entries, e)
	} else {
		closing.addShare(e)
	}
}

// trim closes the oldest retained entries beyond the limit. It does so under the table's lock. Otherwise a caller that
// deregisters the outer entry could return while one is still open.
func (r *Registry) trim() error {
	var closing closeList
	for r.queue.Len() > maxRetained {
		r.closeEntry(r.queue.Front().Value.(*entry), &closing)
	}
	return closing.close()
}

func (r *retained) dropRetained(e *entry) {
	if e.retainedAt != nil {
		r.queue.Remove(e.retainedAt)
		r.nested.remove(e)
		e.retainedAt = nil
	}
}

// retainedLike returns a retained entry with e's row and source, or nil.
func (r *retained) retainedLike(e *entry) *entry {
	for inner := range r.nested.covering(e.space(), e.Addr, e.end) {
		if inner.Addr < e.Addr || inner.end > e.end {
			break
		} else if inner.Row == e.Row && inner.source == e.source {
			return inner
		}
	}
	return nil
}

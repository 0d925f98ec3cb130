package addr

import (
	"container/list"
	"slices"

	"github.com/ferry-xfer/ferry/internal/mem/region"
)

// Lists and peers reach memory through the innermost registration that covers it. When that view is deregistered and
// one around it is not, the memory is still registered, and they must go on working. So the view's region, and its
// share if the one around it is open to peers too, are retained until nothing covers them.
// Meanwhile it has the conditions of one around it, since the caller frees the words of its own.

// maxRetained bounds the views that are retained, since an agent cannot know when its peers are done with one.
const maxRetained = 1 << 14

// retained are the entries that have a region or a share which none of their back ends holds.
type retained struct {
	views index
	queue list.List // oldest first
}

// settleAround follows the loss of a hold, which may end the entry and the views in it.
func (r *Registry) settleAround(e *entry, ended *ending) {
	if e.isShared() {
		return
	}
	r.dropRetained(e)
	if e.leanedOn { // or else its views rest on others, and there may be thousands
		for _, view := range slices.Collect(r.views.overlapping(e)) {
			r.settle(view, ended)
		}
	}
	r.settle(e, ended)
}

// settle retains or ends what the entry's back ends no longer hold.
func (r *Registry) settle(e *entry, ended *ending) {
	var covered, coveredForPeers bool
	var inherited []region.Condition
	for outer := range r.inForce.spanning(e.space(), e.Addr, e.end) {
		if outer != e && outer.source == e.source && e.end > e.Addr {
			covered, coveredForPeers, outer.leanedOn = true, outer.told && outer.isShared(), true
			if inherited == nil {
				inherited = outer.conditions
			}
		}
		if coveredForPeers {
			break
		}
	}
	keepsShare, keepsRegion := e.told && coveredForPeers, covered && e.listed && e.holds.backends() == 0
	switch {
	case !keepsShare && !keepsRegion:
		r.end(e, ended)
		return
	case !keepsShare && e.share != nil:
		ended.shares = append(ended.shares, e.takeShare())
	}
	if e.holds.backends() == 0 {
		e.region.Require(inherited)
	}
	if e.retainedAt == nil {
		e.retainedAt = r.queue.PushBack(e)
		r.views.add(e)
	}
}

// end ends the entry, or only its share if storage back ends still hold it.
func (r *Registry) end(e *entry, ended *ending) {
	r.dropRetained(e)
	if e.holds.backends() == 0 {
		e.region.Require(nil)
		ended.entries = append(ended.entries, e)
	} else if e.share != nil {
		ended.shares = append(ended.shares, e.takeShare())
	}
}

// trim ends the oldest views beyond the limit. It does so under the table's lock, or else a caller that deregisters
// what lies around one could return while that is still open.
func (r *Registry) trim() error {
	var ended ending
	for r.queue.Len() > maxRetained {
		r.end(r.queue.Front().Value.(*entry), &ended)
	}
	return ended.close()
}

func (r *retained) dropRetained(e *entry) {
	if e.retainedAt != nil {
		r.queue.Remove(e.retainedAt)
		r.views.remove(e)
		e.retainedAt = nil
	}
}

// retainedLike returns a view with e's row and source, or nil.
func (r *retained) retainedLike(e *entry) *entry {
	for view := range r.views.spanning(e.space(), e.Addr, e.end) {
		if view.Addr < e.Addr || view.end > e.end {
			break
		} else if view.Row == e.Row && view.source == e.source {
			return view
		}
	}
	return nil
}

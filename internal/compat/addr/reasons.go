package addr

import (
	"slices"
	"sync/atomic"
)

// maxReasons bounds the log, since a reason's text may have a size or an address in it.
const maxReasons = 32

// Reasons remembers which have been logged. NIXL's API has no place for a fallback, so the log is where users see it.
type Reasons struct{ seen atomic.Pointer[[]string] }

// IsNew reports whether a reason, which may be nil, has yet to be logged. It takes no lock.
func (r *Reasons) IsNew(reason error) bool {
	for reason != nil {
		var seen []string
		old := r.seen.Load()
		if old != nil {
			seen = *old
		}
		if len(seen) == maxReasons || slices.Contains(seen, reason.Error()) {
			break
		}
		if r.seen.CompareAndSwap(old, new(append(slices.Clip(seen), reason.Error()))) {
			return true
		}
	}
	return false
}

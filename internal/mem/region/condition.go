package region

import (
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

var errMoved = errs.New(errs.ErrRevoked, "a region's tensor has been given other memory, and must be registered again")

// A Condition is a word of another language's memory, and the value that it must have. It is how Ferry sees that a
// tensor has left the memory that was registered, which PyTorch tells nobody.
type Condition struct {
	Word  *atomic.Uint64
	Value uint64
}

// Require makes the region usable only while all of the conditions hold. Their words must last until the region is
// closed, or until another call has replaced them.
func (r *Region) Require(conditions []Condition) {
	r.conditionsMu.Lock()
	defer r.conditionsMu.Unlock()
	if len(conditions) == 0 {
		r.conditions.Store(nil)
		return
	}
	kept := conditions // so that a call with none does not allocate
	r.conditions.Store(&kept)
	if owner, ok := r.Owner.(interface{ WatchConditions() }); ok {
		owner.WatchConditions()
	}
}

// CheckConditions returns an error if a condition does not hold. It says nothing of a region that is closed.
func (r *Region) CheckConditions() error {
	if r.conditions.Load() == nil || !r.Guard.Acquire() {
		return nil
	}
	defer r.Guard.Release()
	r.conditionsMu.RLock()
	defer r.conditionsMu.RUnlock()
	conditions := r.conditions.Load()
	if conditions == nil {
		return nil
	}
	for _, c := range *conditions {
		if c.Word.Load() != c.Value {
			return errMoved
		}
	}
	return nil
}

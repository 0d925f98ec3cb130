package region

import (
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/errs"
)

var errMoved = errs.New(errs.ErrRevoked, "a region's tensor has been given other memory, and must be registered again")

// A Condition is a word of another language's memory, and the value that it must have. It is how Ferry sees that a
// tensor has left the memory that was registered, which PyTorch tells nobody.
type Condition struct {
	Word  *atomic.Uint64
	Value uint64
}

// Require makes the region usable only while all of the conditions hold. It replaces any earlier ones. Their words are
// read under Guard, and so must last until the region is closed.
func (r *Region) Require(conditions []Condition) { r.conditions.Store(&conditions) }

// CheckConditions returns an error if a condition does not hold. It says nothing of a region that is closed.
func (r *Region) CheckConditions() error {
	conditions := r.conditions.Load()
	if conditions == nil || !r.Guard.Acquire() {
		return nil
	}
	defer r.Guard.Release()
	for _, c := range *conditions {
		if c.Word.Load() != c.Value {
			return errMoved
		}
	}
	return nil
}

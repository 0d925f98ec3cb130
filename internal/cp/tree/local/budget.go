package local

import (
	"golang.org/x/sync/semaphore"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

// The files that all batches together may hold open.
var reading, writing = semaphore.NewWeighted(int64(tree.MaxOpen)), semaphore.NewWeighted(int64(tree.MaxOpen))

// A reservation is one batch's part of a budget.
type reservation struct {
	budget *semaphore.Weighted
	files  int64
}

// grow never waits, and never refuses a batch's first file, so that no client can stall another. Nor may one
// batch starve the others of its copy.
func (c *reservation) grow() bool {
	if c.files > 0 && (c.files >= int64(tree.MaxOpen/tree.MinBatches) || !c.budget.TryAcquire(1)) {
		return false
	}
	c.files++
	return true
}

func (c *reservation) release() { c.budget.Release(max(c.files-1, 0)) }

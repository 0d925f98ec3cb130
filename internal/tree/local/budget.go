package local

import (
	"syscall"

	"golang.org/x/sync/semaphore"
)

// The files that all batches together may hold open. One that is read takes a descriptor, and one that
// is written up to three, so this leaves half of them for the rest of the process.
var reading, writing = newBudget(), newBudget()

func newBudget() *semaphore.Weighted {
	limit := syscall.Rlimit{Cur: 256}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return semaphore.NewWeighted(int64(limit.Cur / 8))
}

// A claim is one batch's part of a budget.
type claim struct {
	budget *semaphore.Weighted
	files  int64
}

// grow never waits, and never refuses a batch's first file, so that no client can stall another.
func (c *claim) grow() bool {
	if c.files > 0 && !c.budget.TryAcquire(1) {
		return false
	}
	c.files++
	return true
}

func (c *claim) release() { c.budget.Release(max(c.files-1, 0)) }

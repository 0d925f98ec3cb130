package local

import (
	"math"
	"syscall"

	"golang.org/x/sync/semaphore"
)

// The files that all batches together may hold open. One that is read takes a descriptor, and one that
// is written up to three, so this leaves half of them for the rest of the process.
var (
	budgetSize       = descriptorLimit() / 8
	reading, writing = semaphore.NewWeighted(budgetSize), semaphore.NewWeighted(budgetSize)
)

// batchesAtOnce is how many batches one copy has under way. None may starve the others.
const batchesAtOnce = 4

func descriptorLimit() int64 {
	limit := syscall.Rlimit{Cur: 256}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return int64(min(limit.Cur, math.MaxInt32))
}

// A reservation is one batch's part of a budget.
type reservation struct {
	budget *semaphore.Weighted
	files  int64
}

// grow never waits, and never refuses a batch's first file, so that no client can stall another.
func (c *reservation) grow() bool {
	if c.files > 0 && (c.files >= budgetSize/batchesAtOnce || !c.budget.TryAcquire(1)) {
		return false
	}
	c.files++
	return true
}

func (c *reservation) release() { c.budget.Release(max(c.files-1, 0)) }

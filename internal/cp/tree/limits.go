package tree

import (
	"math"
	"syscall"
)

const (
	// MaxBatch is the most entries that one call takes.
	MaxBatch = 256
	// MinBatches is how many a copy may always have under way, so that round trips overlap with copies.
	MinBatches = 4
	// MaxBatches is the most that it has on a long link.
	MaxBatches = 64
	// MaxNames bounds the paths and link targets of a batch that has several entries, and so the size of its messages.
	MaxNames = 256 << 10
)

// MaxOpen is how many files this process holds open for reading, and as many for writing. One that is read takes a
// descriptor, and one that is written up to three, so this leaves half of them for the rest of the process.
var MaxOpen = descriptorLimit() / 8

func descriptorLimit() int {
	limit := syscall.Rlimit{Cur: 256}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, math.MaxInt32))
}

// BatchesFor returns how many batches one copy may have under way, for some value of [MaxOpen]. Each may open one file
// beyond that, so they are few beside it.
func BatchesFor(maxOpen int) int { return min(max(maxOpen/32, MinBatches), MaxBatches) }

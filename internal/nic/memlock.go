package nic

import (
	"math"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// LockedMemoryError names the locked-memory limit as the cause of a registration that failed for lack of
// memory. It returns the cause alone if there is no such limit.
func LockedMemoryError(size int64, cause error) error {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur >= math.MaxInt64 {
		return cause
	}
	return errs.New(errs.ErrLimit, "registering %d more bytes passes the locked-memory limit (RLIMIT_MEMLOCK, ulimit -l) of %d KiB, "+
		"which counts each device and each key again: %w", size, limit.Cur>>10, cause)
}

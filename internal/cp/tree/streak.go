package tree

import "sync/atomic"

// maxStreak consecutive failures mean that the store is down, not that some objects are bad.
const maxStreak = 8

// A Streak counts consecutive transient failures. Each has been through all of a store's retries, so to go on
// with every file while a store is down would take hours.
type Streak struct{ length atomic.Int64 }

// Record counts a failure, or else ends the streak. It reports whether it is time to stop.
func (s *Streak) Record(failed bool) (stop bool) {
	if !failed {
		s.length.Store(0)
	}
	return failed && s.length.Add(1)%maxStreak == 0
}

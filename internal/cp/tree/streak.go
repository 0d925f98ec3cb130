package tree

import "sync/atomic"

// maxStreak failures in a row are taken for the store's, and not for those of some objects.
const maxStreak = 8

// A Streak counts the failures in a row that may pass. Each has been through all of a store's retries, so to go on
// with every file while a store is down would take hours.
type Streak struct{ length atomic.Int64 }

// Note counts a failure, or else ends the streak. It reports whether it is time to stop.
func (s *Streak) Note(failed bool) (stop bool) {
	if !failed {
		s.length.Store(0)
	}
	return failed && s.length.Add(1)%maxStreak == 0
}

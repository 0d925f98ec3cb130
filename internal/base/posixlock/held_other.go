//go:build !linux

package posixlock

const platformUsage = 0

// Held is always false, since only Linux shows a process its own locks.
func Held(int) bool { return false }

//go:build linux && (!amd64 || purego)

package shm

import "sync/atomic"

func storeStamp(stamp *atomic.Uint32, value uint32) { stamp.Store(value) }

func awaitStamp(stamp *atomic.Uint32, value uint32) bool {
	const polls = 2048
	for range polls {
		if stamp.Load() == value {
			return true
		}
	}
	return false
}

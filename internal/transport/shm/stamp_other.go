//go:build linux && (!amd64 || purego)

package shm

import "sync/atomic"

func storeStamp(stamp *atomic.Uint32, value uint32) { stamp.Store(value) }

func storeCount(count *atomic.Uint32, value uint32) { count.Store(value) }

func pause() {}

func awaitStamp(stamp *atomic.Uint32, value uint32, polls int) bool {
	const loadsPerPoll = 32
	for range polls * loadsPerPoll {
		if stamp.Load() == value {
			return true
		}
	}
	return false
}

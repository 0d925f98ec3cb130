//go:build !purego

package shm

import "sync/atomic"

// storeStamp is stamp.Store, as a plain store and then a fence. An XCHG would begin only once the cell's other stores are
// done. The polling consumer takes the line back meanwhile, so that it crosses twice.
//
//go:noescape
func storeStamp(stamp *atomic.Uint32, value uint32)

// awaitStamp polls up to so many times, some 20 ns apart, and reports whether the stamp has the value. It fetches the cell's second
// line too, so that the two misses overlap.
//
//go:noescape
func awaitStamp(stamp *atomic.Uint32, value uint32, polls int) bool

// storeCount is count.Store with no fence, so that the copy goes on while the line is fetched.
//
//go:noescape
func storeCount(count *atomic.Uint32, value uint32)

// pause comes between two polls of a line that the other end is about to write.
func pause()

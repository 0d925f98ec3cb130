//go:build !purego

package shm

import "sync/atomic"

// storeStamp is stamp.Store, as a plain store and then a fence. An XCHG would begin only once the cell's other stores are
// done. The polling consumer takes the line back meanwhile, so that it crosses twice.
//
//go:noescape
func storeStamp(stamp *atomic.Uint32, value uint32)

// awaitStamp polls for a microsecond or so, and reports whether the stamp has the value. It fetches the cell's second
// line too, so that the two misses overlap.
//
//go:noescape
func awaitStamp(stamp *atomic.Uint32, value uint32) bool

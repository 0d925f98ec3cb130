package main

// #include "exports.h"
import "C"

import (
	"sync/atomic"
	"unsafe"
)

// A cached is a handle, as the key of its status in the cache that ferry_cached_status reads.
//
// The cache is direct-mapped. A word holds a handle and, in two bits that no handle uses, its status. Since no handle is
// given out twice, a word needs no owner and is never freed. A handle that has lost its word only costs a call.
type cached C.ferry_handle

var cacheWords = (*[C.CACHE_WORDS]atomic.Uint64)(unsafe.Pointer(&C.status_cache))

func (c cached) word() *atomic.Uint64 { return &cacheWords[c%C.CACHE_WORDS] }

func (c cached) Pending() { c.word().Store(uint64(c | C.CACHED_PENDING)) }

func (c cached) Succeeded() { c.word().Store(uint64(c | C.CACHED_OK)) }

func (c cached) notPosted() { c.word().Store(uint64(c | C.CACHED_INVALID)) }

// Ready forgets the status.
func (c cached) Ready() {
	if old := c.word().Load(); cached(old)&^(C.CACHED_PENDING|C.CACHED_OK) == c {
		c.word().CompareAndSwap(old, 0)
	}
}

package testkit

import (
	"bytes"
	"runtime"
)

// GoroutinesIn counts the goroutines that have the function on their stacks.
func GoroutinesIn(function string) int {
	stacks := make([]byte, 1<<20)
	return bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte(function+"("))
}

// AllocatedBy returns the bytes that the whole process allocates during work.
func AllocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

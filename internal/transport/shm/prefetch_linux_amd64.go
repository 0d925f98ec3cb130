//go:build !purego

package shm

// Intel's processors before Broadwell do not list PREFETCHW, and the oldest of them refuse it.
var hasPrefetchW = extendedFeatures()&(1<<8) != 0

// prefetchForWrite starts to fetch the lines of some bytes for writing, and does not wait for them.
func prefetchForWrite(bytes []byte) {
	if hasPrefetchW {
		prefetchW(bytes)
	}
}

//go:noescape
func prefetchW(bytes []byte)

// extendedFeatures returns ECX of CPUID leaf 0x80000001, which every amd64 processor has.
func extendedFeatures() uint32

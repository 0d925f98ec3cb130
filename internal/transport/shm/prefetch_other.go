//go:build linux && (!amd64 || purego)

package shm

func prefetchForWrite([]byte) {}

//go:build !linux

package hostmem

func preferHugePages([]byte) {}

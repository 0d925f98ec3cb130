//go:build !amd64 || race || purego

package memcopy

type plan struct{}

func (plan) copy(dst, src [][]byte, _ Mode) { copyPlain(dst, src) }

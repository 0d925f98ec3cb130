//go:build !(amd64 || arm64) || race || purego

package memcopy

import "github.com/ferry-xfer/ferry/internal/base/race"

type plan struct{}

func (plan) copy(dst, src [][]byte, _ Mode) {
	race.BeginCopy()
	defer race.EndCopy()
	copyGeneric(dst, src)
}

func warm([][]byte) {}

//go:build !purego

package digest

import "golang.org/x/sys/cpu"

var hasKernel = cpu.X86.HasAVX2

// nh writes the sums of at least one block. A pass adds its key to the block as 32-bit words, and sums the 64-bit products of their pairs.
//
//go:noescape
func nh(sums, data *byte, blocks int, key *[passes][blockSize]byte)

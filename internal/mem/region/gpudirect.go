package region

import (
	"context"

	"github.com/ferry-xfer/ferry/internal/base/guard"
)

// GPUDirect is a file whose storage may be able to reach GPU memory by itself.
type GPUDirect interface {
	// MoveGPU reads or writes what it can of the pieces, whose Files all have its own type, and records that in each.
	// The caller stages the rest, which finds any error of the file's. The result says why there is a rest, or is nil.
	//
	// Once ctx has ended it starts no more I/O. It always returns only when nothing touches the memory or the files.
	MoveGPU(ctx context.Context, write bool, pieces []GPUPiece) (whyStaged error)
}

// A GPUPiece pairs bytes of a file with as many of a GPU.
type GPUPiece struct {
	File                 GPUDirect
	GPU                  *GPUMemory
	FileOff, GPUOff, Len int64
	// The bytes that have been moved are Moved of them, after the first Skip.
	Skip, Moved int64
}

// GPUMemory is a [Device] as a storage library needs it. The memory and Do may be used only under Guard.
type GPUMemory struct {
	Address uintptr
	Size    int64
	Ordinal int
	// Remappable says that its owner may put other pages at its addresses. Managed says that the driver may.
	Remappable, Managed bool
	Guard               *guard.Guard
	// Do runs work with the GPU's context current.
	Do func(work func() error) error

	// Pin is the library's registration, which is released before the memory is. Taking it sets Registration.
	Pin          PageLock
	Registration any
}

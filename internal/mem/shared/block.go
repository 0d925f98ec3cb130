// Package shared is host memory that other processes on the host can map for reading, and their mappings of it.
package shared

import (
	"fmt"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// minSize is the least block that is worth a descriptor.
const minSize = 1 << 20

var errSmall = fmt.Errorf("a region of under %d bytes is not made mappable", minSize)

// A Block is zeroed memory off the Go heap.
type Block struct {
	Memory []byte
	// It lies in a file, or else private is why not.
	file    *file
	private error
}

// Alloc settles for private memory if it must, and Export then says why.
func Alloc(size int) (*Block, error) {
	// The kernel refuses private memory that it could never provide, but accepts a file of any size.
	memory, err := hostmem.Alloc(size)
	if err != nil {
		return nil, err
	}
	b := &Block{Memory: memory, private: errSmall}
	if size < minSize {
		return b, nil
	}
	b.file, b.private = newFile(size)
	if b.file != nil {
		b.Memory = b.file.memory
		_ = hostmem.Free(memory) // it was never touched
	}
	return b, nil
}

// Export returns how others map the block. It must not run beside Free.
func (b *Block) Export(dir socketdir.Dir) (wire.Mapping, error) {
	if b.file == nil {
		return wire.Mapping{}, b.private
	}
	token, err := b.file.offer(dir)
	return wire.Mapping{Kind: wire.MappingHost, Token: token}, err
}

// PrepareForRegistration makes every page now, and huge if it can be. A page that has been registered stays small.
func (b *Block) PrepareForRegistration() {
	if b.file != nil {
		b.file.makeHuge()
	}
}

// Free waits for no other process. The pages go back to the system once those have unmapped them, which they are asked to do.
func (b *Block) Free() error {
	if b.file == nil {
		return hostmem.Free(b.Memory)
	}
	return b.file.close()
}

// Importer maps the blocks of other processes.
type Importer struct{}

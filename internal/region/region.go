// Package region describes bytes with a size, wherever they lie.
package region

import (
	"io"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/guard"
)

// A Store holds bytes that the CPU cannot address. It may also be an io.WriterAt.
type Store interface {
	io.ReaderAt
	io.Closer
	Size() int64
}

// A Kind says where the bytes of a region lie.
type Kind uint8

// The kinds of region.
const (
	Host   Kind = iota // this process's memory
	Stored             // behind a Store, reached through staging buffers
	Remote             // a peer's share
)

// A Region is what lists point at.
type Region struct {
	// Serial is a dense number, for hashing.
	Serial uint32
	Kind   Kind
	Size   int64
	// Writable is false for a store that cannot be written and a share that may not be.
	Writable bool
	// Readable is false for a share that may only be written.
	Readable bool

	// Memory and Store may be used only under Guard, or under the guard of a share of the region.
	Memory []byte
	Store  Store
	Guard  guard.Guard

	// Home is the agent that owns a local region, or the peer that owns a remote one.
	Home any
	// ShareKey names a remote region on the wire.
	ShareKey uint64
	// ShareStaged says that the owner of a remote region serves it through staging buffers.
	ShareStaged bool
}

var serials atomic.Uint32

// New returns an open region that can be read and written.
func New(kind Kind, size int64, home any) *Region {
	return &Region{Serial: serials.Add(1), Kind: kind, Size: size, Home: home, Readable: true, Writable: true}
}

// Package region describes bytes with a size, wherever they lie.
package region

import (
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/wire"
)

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
	// Writable is false for a store or memory that is read-only, and for a share that may not be written.
	Writable bool
	// Readable is false for a share that may only be written.
	Readable bool

	// Memory, Store and the capabilities' methods may be used only under Guard, or under the guard of a share
	// of the region.
	Memory []byte
	Store  Store
	Capabilities
	Guard    guard.Guard
	PageLock PageLock

	conditions   atomic.Pointer[[]Condition]
	conditionsMu sync.RWMutex // held while their words are read

	// Registration is how the agent's NICs name a local region, or else Unregistered is why they cannot.
	Registration *Registration
	Unregistered error
	// Exposed says that a local region has lasting read-only keys.
	Exposed atomic.Bool

	// Owner is the agent that owns a local region, or the peer that owns a remote one.
	Owner any
	// ShareID names a remote region on the wire.
	ShareID uint64
	// ShareStaged says that the owner of a remote region serves it through staging buffers.
	ShareStaged bool
	// ShareObjects says that some of a remote region lies in objects.
	ShareObjects bool
	// ShareKeys let NICs reach a remote region, or else ShareUnkeyed is why they cannot.
	ShareKeys    *wire.Keys
	ShareUnkeyed error
	// ShareExposed is the size of the layout of a remote region that lies in exposed regions, or else zero. That is
	// fetched when it is first needed, and kept as a list.
	ShareExposed       int64
	ShareExposedLayout atomic.Value
	// SharePulls says that the owner of a remote region can fill it by reading exposed regions.
	SharePulls bool
	// KeysValidated is the latest of the peer's epochs in which the share is known to have been open.
	KeysValidated atomic.Uint64
	// A remote region that opts in to mapping has ShareMappable, or else ShareUnmapped is why not. Its layout is
	// fetched when it is first needed.
	ShareMappable wire.Mappable
	ShareUnmapped error
	ShareLayout   atomic.Pointer[wire.Layout]
}

// HasObjects reports whether the region is an object, or a share with any.
func (r *Region) HasObjects() bool { return r.Object != nil || r.ShareObjects }

var serials atomic.Uint32

// New returns an open region that can be read and written.
func New(kind Kind, size int64, owner any) *Region {
	return &Region{Serial: serials.Add(1), Kind: kind, Size: size, Owner: owner, Readable: true, Writable: true}
}

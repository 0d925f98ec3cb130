package transport

import (
	"net/netip"

	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// An Opener is a transport over NICs. It is only a placeholder for the one that each agent opens for itself.
type Opener interface {
	// Open takes the agent's address, and the number of rails that it has from other transports.
	Open(listen netip.Addr, firstRail int) (Opened, error)
}

// Opened is one agent's transport over NICs.
type Opened interface {
	Connector
	// Rails returns the NICs with which the agent registers its regions and shares.
	Rails() []nic.Device
	// Close waits for its links. Every registration has been closed.
	Close() error
}

// MinZeroCopyBody is the size below which copying a frame's body is quicker than waiting for the NIC.
const MinZeroCopyBody = 16 << 10

// An RMAQueue has a NIC read and write chunks directly between the memory of two agents, beside a lane's frames. It is
// the exception to this package's rule: it uses the user's memory until it reports otherwise. To take that memory back
// from a stuck NIC, either end can reset the queue, and the lane goes on.
//
// The lane's Sleep covers it, and the lane's Close drops all its chunks.
type RMAQueue interface {
	Rail() *nic.Rail
	// Begin returns an empty batch for Post or Send, or nil while the queue is being reset. The queue must not be full.
	Begin() *nic.Batch
	// ImportKeys returns the place of each of a share's ranges, for the batch that has been begun. The share has keys
	// for the rail. They are imported once, and kept until ReleaseKeys or until the queue is reset or closed.
	ImportKeys(*wire.Keys) ([]nic.Target, error)
	// ReleaseKeys has a share's keys released, once the chunks that use them are over. Any goroutine may call it.
	ReleaseKeys(*wire.Keys)
	// Post posts the batch. It reports whether the queue is full, which it stays until Poll says otherwise.
	Post(slot uint8) (full bool)
	// Send takes the place of Post and of the lane's Send. The NIC writes the frame's body zero-copy, with the local key
	// that locals gives for each piece. The frame keeps its place in the order, and arrives even if its slot is Dropped.
	// The body has at least MinZeroCopyBody bytes.
	Send(slot uint8, f *Frame, locals []uint32) (full bool)
	Poll() Completions
	// Reset drops every chunk, and stops those of the peer. Any goroutine may call it.
	Reset(cause error)
}

// Completions are sets of slots. Each slot that was posted is Completed, or else Dropped and later Drained.
type Completions struct {
	Completed  uint64
	Dropped    uint64 // the NIC has finished with its memory, but part of a write may still arrive
	Drained    uint64 // no more of it can arrive
	ResetCause error  // why the queue is being reset, if either end has begun that since the last Poll
	Full       bool
}

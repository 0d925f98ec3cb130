package transport

import (
	"net/netip"

	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// An Opener is a transport that drives cards. It only stands for the one that each agent opens for itself.
type Opener interface {
	// Open takes the agent's address, and the number of rails that it has from other transports.
	Open(listen netip.Addr, firstRail int) (Opened, error)
}

// Opened is one agent's transport over cards.
type Opened interface {
	Transport
	// Rails returns the devices on which the agent pins its regions and keys its shares.
	Rails() []nic.Device
	// Close waits for its links. Every registration has been closed.
	Close() error
}

// MinZeroCopyBody is the size below which a frame's body is quicker copied than waited for.
const MinZeroCopyBody = 16 << 10

// A RMAQueue has a card move chunks straight between the memory of two agents, beside a lane's frames. It is the
// exception to this package's rule: it keeps the user's memory until it says otherwise. So that it can always
// be made to, it has a queue of its own, which either end may replace while the lane lives on.
//
// The lane's Sleep covers it, and the lane's Close lets go of all its chunks.
type RMAQueue interface {
	Rail() *nic.Rail
	// Begin returns an empty batch for Carry, or nil while the queue is being replaced. The carrier must not be full.
	Begin() *nic.Batch
	// ImportKeys returns the place of each of a share's ranges, for the batch that has been begun. The share has keys
	// for the rail. They are imported once, and kept until ReleaseKeys or until the queue is reset or closed.
	ImportKeys(*wire.Keys) ([]nic.Target, error)
	// ReleaseKeys has a share's keys released, once the chunks that use them are over. Any goroutine may call it.
	ReleaseKeys(*wire.Keys)
	// Post posts the batch. It reports whether the carrier is full, which it stays until Reap says otherwise.
	Post(tag uint8) (full bool)
	// Send takes the place of Carry, and of the lane's Send. The card writes the frame's body from where it lies,
	// under the registration that locals gives for each piece. The frame keeps its turn, and arrives even if the
	// body is Dropped. The body has at least MinCarriedBody bytes.
	Send(tag uint8, f *Frame, locals []uint32) (full bool)
	Poll() Completions
	// Reset lets go of every chunk, and stops those of the peer. Any goroutine may call it.
	Reset(cause error)
}

// A Completions is what has become of chunks, as sets of tags. Each is Landed, or else Dropped and later Fenced.
type Completions struct {
	Completed  uint64
	Dropped    uint64 // the card has let go of it, but some of a write may yet land
	Drained    uint64 // no more of it can land
	ResetCause error  // why the queue is being replaced, if either end has begun that since the last harvest
	Full       bool
}

// Package nic is the contract with the libraries that drive RDMA NICs: libibverbs, libfabric and UCX.
//
// A driver only translates. Caching keys, batching, completion and revocation are written once, above it. Nothing above
// assumes that a queue keeps operations in order.
package nic

import (
	"errors"
	"net/netip"
)

// A Device is one port of one NIC. It is safe for concurrent use.
type Device interface {
	Info() Info
	// Register registers memory, which is not empty. The registration covers exactly those bytes, with exactly that
	// access. It fails with [LockedMemoryError] if that limit is the cause.
	Register(Memory, Access) (Registration, error)
	// NewQueue returns one end of a connection. It signals wake, without blocking, as [Queue.Sleep] says.
	NewQueue(wake chan<- struct{}) (Queue, error)
	// Watch has report called with each port event, one at a time, until stop returns. A port that is down or has failed
	// is reported at once. report must not block, or call Watch or stop. A driver may be unable to see some events.
	Watch(report func(PortEvent)) (stop func())
	// Close follows that of every queue and registration.
	Close() error
}

// Info describes a device.
type Info struct {
	Name   string // as users choose it
	Detail string // for people: the link, the address and the like

	PCI  string  // as sysfs names it, "0000:18:00.0", or empty if it is unknown or the NIC is software. With Data Direct it is that function's
	Gbps float64 // the link's rate, or zero if it is unknown
	MTU  int     // likewise
	// Address is the port's IP address with the length of its subnet, or on InfiniBand its GID with the 64 bits of the
	// subnet prefix, which separate fabrics often share. It is not valid if there is neither, as on EFA. It may change
	// with a port event.
	Address netip.Prefix

	MaxSegments     int // in one write
	MaxReadSegments int
	MaxMessage      int // bytes in one operation

	// Delivers says that a write's completion proves its bytes to be in the target's memory. Otherwise they
	// may still be on their way from its NIC, until a later read on the same queue completes.
	Delivers bool
	// KeysOutliveClose says that closing a registration may not shut a peer out: an operation that has begun goes on, or a
	// later registration is given the same Target. Only closing the queue does.
	KeysOutliveClose bool
	// Manual says that peers' operations make progress only while this side polls.
	Manual bool
	// Polled says that nothing tells of a queue's events, so [Queue.Sleep] only sets a short timer. Such a NIC is Manual, but
	// once a queue has completed an operation, the peer must poll only for signals and for access that is Irrevocable.
	Polled bool
	// QueueBound says that a registration serves one queue, so that only [Queue.Register] works.
	QueueBound bool
	// UnsafeReads says why a queue must not close or fail in the middle of a read, or is nil.
	UnsafeReads error
	// Irrevocable is the remote access that a registration may have only if it outlasts the queues that use it.
	Irrevocable Access
}

// Memory is a range of host or GPU memory, which the caller keeps alive while it is registered.
type Memory struct {
	Address uintptr
	Size    int64
	GPU     *GPU // nil for host memory
}

// Part returns n of the bytes, from off on.
func (m Memory) Part(off, n int64) Memory {
	if m.GPU != nil {
		gpu := *m.GPU
		gpu.Offset += off
		m.GPU = &gpu
	}
	return Memory{m.Address + uintptr(off), n, m.GPU}
}

// GPU says how a NIC can reach device memory: by a dma-buf if there is one, and else as peer memory.
type GPU struct {
	Ordinal int
	PCI     string // as in [Info], if there is a PCIeDMABuf
	DMABuf  int    // a descriptor, or -1
	Offset  int64  // of Memory.Address in the dma-buf
	// PCIeDMABuf returns another descriptor for the same range, which the caller closes. It maps the memory through
	// the GPU's PCIe BAR, as a Data Direct NIC needs. It is nil if there is no DMABuf, and fails on most GPUs.
	PCIeDMABuf func() (int, error)
}

// Access is what a registration allows, beside being the source of this side's writes.
type Access uint8

// The kinds of access.
const (
	LocalWrite Access = 1 << iota // the destination of this side's reads
	RemoteRead
	RemoteWrite
	// Ordered keeps the NIC's accesses in order on the PCIe bus. Other memory may have relaxed ordering, which some
	// hosts need for full speed: a write may then pass an earlier one that has completed, unless a read came between.
	Ordered
)

// A Registration is memory that a NIC can reach.
type Registration interface {
	// Local returns the local key, for segments that lie in the memory. It is of no use if the registration has remote
	// access but no LocalWrite.
	Local() uint32
	// PackKey returns what a peer's [Queue.ImportKey] needs to reach the memory: its address and its remote key, in
	// any form and of any length but zero. The caller keeps the bytes, and does not change them.
	PackKey() []byte
	// Close returns once no new operation can touch the memory. See [Info.KeysOutliveClose].
	Close() error
}

// A Target is a place in a peer's registered memory. Later bytes follow on from Address. Key means something only
// to the queue that imported it: it may be the NIC's own key, or a handle.
type Target struct{ Address, Key uint64 }

// A Segment is local memory. It has the layout of libibverbs' ibv_sge.
type Segment struct {
	Address uint64
	Size    uint32
	Local   uint32
}

// An Op moves the next Segments segments, none of them empty, to or from one range of a peer's memory.
type Op struct {
	Target
	Segments int
}

// MaxAddress bounds the size of a queue's address.
const MaxAddress = 1000

// A Queue is one end of a reliable connection to one other. No method waits on the peer, and one goroutine
// at a time calls them. After an error from Post, Signal or Poll, only Close and ReleaseKey are of use.
type Queue interface {
	// Address, of up to MaxAddress bytes, is passed to the other end's Connect. Nothing is posted until both have connected.
	Address() []byte
	// Connect takes a peer's address, which may be malformed.
	Connect(address []byte) error
	// Register is [Device.Register] for memory that only this queue uses. Close the queue first.
	Register(Memory, Access) (Registration, error)

	// ImportKey follows Connect. It takes a peer's [Registration.PackKey], which may be malformed, and returns the
	// place of that memory's first byte. An error does not harm the queue.
	ImportKey(packed []byte) (Target, error)
	// ReleaseKey is called once for each imported key, with the Target as it was returned, when no operation uses it:
	// after their Done events, or else just after Close.
	ReleaseKey(Target)

	// Post starts as many of the operations as there is room for, and keeps neither slice. If it starts any,
	// one Done event with the ID follows, once the NIC has finished with the memory of all those.
	Post(id uint32, write bool, ops []Op, segments []Segment) (started int, err error)
	// Signal is Post for one write of one segment. The other end gets a Signalled event with the number,
	// once the bytes are in place.
	Signal(id uint32, to Target, from Segment, number uint32) (started bool, err error)
	// Poll fills in the events that are ready.
	Poll(events []Event) (n int, err error)
	// Sleep asks for a wake-up when Poll next has something to do, or when there may be the room that Post
	// or Signal last lacked. It returns false if Poll should be called first. Other wake-ups may come too.
	Sleep() bool

	// Close needs no help from the peer. Once it returns, even with an error, no operation of either end touches
	// this side's memory through the queue. It waits for a NIC that is stuck.
	Close() error
}

// ErrNoQueue is in the error of a Connect that may have failed only because the other end has closed its queue.
var ErrNoQueue = errors.New("the peer's queue cannot be reached")

// A Voucher is a queue to which anyone can connect, so its two ends tell each other which connections are theirs. Neither
// serves the other until Admit.
type Voucher interface {
	// Vouch follows Connect, and returns up to MaxAddress bytes for the other end's Admit.
	Vouch() []byte
	// Admit follows Connect. The bytes may be malformed. It, or a later Poll, fails if anyone else has connected.
	Admit(vouched []byte) error
}

// Vouch is [Voucher.Vouch] for any queue.
func Vouch(q Queue) []byte {
	if v, ok := q.(Voucher); ok {
		return v.Vouch()
	}
	return nil
}

// Admit is [Voucher.Admit] for any queue.
func Admit(q Queue, vouched []byte) error {
	if v, ok := q.(Voucher); ok {
		return v.Admit(vouched)
	}
	return nil
}

// An Event is a completion.
type Event struct {
	Kind   EventKind
	Number uint32
}

// An EventKind says what an event's number is.
type EventKind uint8

// The kinds of event.
const (
	Done      EventKind = iota // the ID of a post
	Signalled                  // the other end's number
)

// A Rail is the two NICs that a lane joins.
type Rail struct {
	Info // of the local one
	// Here and There are their indices among this agent's NICs and the peer's.
	Here, There int
}

// A Batch is one chunk, as a NIC's operations.
type Batch struct {
	// Writes complete only once they are in the peer's memory, not just in its NIC. So nothing that follows can
	// overtake them, whether on another rail or under relaxed ordering.
	Write bool
	// ReadBack has a place in each GPU registration that is written. The NIC reaches a GPU by another path than host
	// memory, so the writes complete only once those places have been read.
	ReadBack []Target
	Ops      []Op
	Segments []Segment
}

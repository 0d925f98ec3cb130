package staging

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
)

// reserveSize is how many buffers a process sets aside for GPUs.
const reserveSize = 64

// A Reserve is a fixed set of buffers that are never freed, so that a GPU can page-lock them. Get prefers
// them, and a chunk that has one then goes between a transport and the GPU with no copy by the CPU.
type Reserve struct {
	// Addresses says where each buffer starts, in order.
	Addresses []uintptr
	idle      chan *Buffer
}

var reserve atomic.Pointer[Reserve]

// SetAside returns the process's reserve, which the first call makes.
var SetAside = sync.OnceValue(func() *Reserve {
	r := &Reserve{idle: make(chan *Buffer, reserveSize)}
	for range reserveSize {
		b := new(Buffer)
		r.Addresses = append(r.Addresses, hostmem.Address(b[:]))
		r.adopt(b)
	}
	slices.Sort(r.Addresses)
	reserve.Store(r)
	return r
})

// adopt adds a buffer. Its finalizer adds it again if it is dropped without a Put, as those of a broken link are.
func (r *Reserve) adopt(b *Buffer) {
	runtime.SetFinalizer(b, r.adopt)
	r.idle <- b
}

// Holds reports whether memory starts in one of the buffers.
func (r *Reserve) Holds(memory []byte) bool {
	address := hostmem.Address(memory)
	at, exact := slices.BinarySearch(r.Addresses, address)
	return exact || (at > 0 && address-r.Addresses[at-1] < uintptr(len(Buffer{})))
}

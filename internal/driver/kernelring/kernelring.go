// Package kernelring is the memory through which kernels give commands to a proxy. cmd/libferry/ferry_kernel.h has the
// same layout, and the kernel's side of the protocol.
//
// A producer takes the next serial number, from 1 on, whose low bits are its slot. It waits until that slot's previous command
// has a result, writes its own, and then releases the serial into it. The proxy takes commands in the order of their
// serials. Each word has one writer, so neither side needs atomics on the other's memory. Serials have 56 bits, and never wrap.
package kernelring

import (
	"sync/atomic"
	"unsafe"
)

const (
	// Layout changes with the layout, so that a kernel that was built for another gets a status.
	Layout = 1
	// Signals is how many a ring can have of its own.
	Signals = 4096
	// FirstSignal is the handle of the first of those. All other handles are less.
	FirstSignal = 1 << 30

	statusBits = 8
	// cacheLine is a GPU's.
	cacheLine = 128
)

// The operations.
const (
	Start = 1 // the request is Src
	Put   = 2
)

// The states of a ring.
const (
	Open     = 0
	Stopping = 1 // no more commands are taken
	Stopped  = 2 // no more results will come
)

// A Command is what a producer asks for.
type Command struct {
	Operation, Signal, Dst, Src uint32
	DstOffset, SrcOffset, Size  uint64
}

// A Slot holds a command once it has its serial.
type Slot struct {
	Serial atomic.Uint64
	Command
	_ [2]uint64
}

// A Result has words for the latest command of a slot that is done, and for the latest that has failed.
type Result struct{ Latest, Failed atomic.Uint64 }

// A Descriptor is what a kernel is given. It lies in the memory of the producers' device, and the rest in the host's.
type Descriptor struct {
	Layout, Slots                     uint64
	Commands, Results, Signals, State uintptr
	_                                 [10]uint64
	Serials                           atomic.Uint64 // how many have been taken
}

// DescriptorSize is the bytes in a Descriptor.
const DescriptorSize = int(unsafe.Sizeof(Descriptor{}))

// Word joins a serial or a signal's count with a status, so that one load gets both.
func Word(number uint64, status Status) uint64 { return number<<statusBits | uint64(status) }

func split(word uint64) (number uint64, status Status) { return word >> statusBits, Status(word) }

// Memory is the part of a ring that lies in the host's memory.
type Memory struct {
	State   *atomic.Uint64
	Signals *[Signals]atomic.Uint64
	slots   []Slot
	results []Result
}

const (
	signalsAt = cacheLine
	slotsAt   = signalsAt + 8*Signals
)

func resultsAt(slots int) int { return slotsAt + slots*int(unsafe.Sizeof(Slot{})) }

// Size returns the bytes that a ring needs. The number of its slots is a power of two.
func Size(slots int) int { return resultsAt(slots) + slots*int(unsafe.Sizeof(Result{})) }

// In returns the ring that lies in some bytes.
func In(bytes []byte, slots int) Memory {
	return Memory{
		State:   (*atomic.Uint64)(unsafe.Pointer(&bytes[0])),
		Signals: (*[Signals]atomic.Uint64)(unsafe.Pointer(&bytes[signalsAt])),
		slots:   unsafe.Slice((*Slot)(unsafe.Pointer(&bytes[slotsAt])), slots),
		results: unsafe.Slice((*Result)(unsafe.Pointer(&bytes[resultsAt(slots)])), slots),
	}
}

// Format makes an open ring in some bytes, and returns it with the bytes of its descriptor.
func Format(bytes []byte, slots int) (m Memory, descriptor []byte) {
	clear(bytes)
	m = In(bytes, slots)
	for i := range m.Signals {
		m.Signals[i].Store(Word(0, BadHandle))
	}
	start := uintptr(unsafe.Pointer(&bytes[0]))
	d := &Descriptor{
		Layout: Layout, Slots: uint64(slots),
		Commands: start + slotsAt, Results: start + uintptr(resultsAt(slots)), Signals: start + signalsAt, State: start,
	}
	return m, unsafe.Slice((*byte)(unsafe.Pointer(d)), DescriptorSize)
}

func (m *Memory) index(serial uint64) uint64 { return serial & uint64(len(m.slots)-1) }

// Take returns a copy of a serial's command, which the producer can then no longer change, if it has been written.
func (m *Memory) Take(serial uint64) (c Command, ok bool) {
	slot := &m.slots[m.index(serial)]
	if slot.Serial.Load() != serial {
		return c, false
	}
	return slot.Command, true
}

// Complete gives a command its result, and frees its slot.
func (m *Memory) Complete(serial uint64, status Status) {
	result, word := &m.results[m.index(serial)], Word(serial, status)
	if status != OK {
		result.Failed.Store(word)
	}
	result.Latest.Store(word)
}

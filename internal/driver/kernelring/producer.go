package kernelring

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
)

// A Producer does for goroutines what ferry_kernel.h does for a kernel's threads. Benchmarks and tests use it.
type Producer struct {
	descriptor *Descriptor
	memory     Memory
}

// NewProducer takes the address of a descriptor in host memory.
func NewProducer(address uintptr) *Producer {
	return ProducerOf(hostmem.MappedAt(address, DescriptorSize))
}

// ProducerOf takes the bytes of a descriptor.
func ProducerOf(descriptor []byte) *Producer {
	d := (*Descriptor)(unsafe.Pointer(&descriptor[0]))
	slots := int(d.Slots)
	return &Producer{d, In(hostmem.MappedAt(d.State, Size(slots)), slots)}
}

// Post waits for a slot, and returns the command's serial.
func (p *Producer) Post(c Command) (serial uint64) {
	serial = p.descriptor.Serials.Add(1)
	index := p.memory.index(serial)
	for polls := 0; p.memory.results[index].Latest.Load()>>statusBits+p.descriptor.Slots < serial; polls++ {
		if p.memory.State.Load() != Open {
			return serial
		}
		pause(polls)
	}
	slot := &p.memory.slots[index]
	slot.Command = c
	slot.Serial.Store(serial)
	return serial
}

// Poll returns a command's status, which may be Pending.
func (p *Producer) Poll(serial uint64) Status {
	result, stopped := &p.memory.results[p.memory.index(serial)], p.memory.State.Load() == Stopped
	switch latest, status := split(result.Latest.Load()); {
	case latest == serial:
		return status
	case latest < serial && stopped:
		return Closed
	case latest < serial:
		return Pending
	}
	if failed, status := split(result.Failed.Load()); failed >= serial {
		return status
	}
	return OK
}

// Wait polls until a command is done.
func (p *Producer) Wait(serial uint64) Status {
	for polls := 0; ; polls++ {
		if status := p.Poll(serial); status != Pending {
			return status
		}
		pause(polls)
	}
}

// Signal returns the count of one of the ring's own signals, and why it will not grow, or OK.
func (p *Producer) Signal(handle uint32) (count uint64, status Status) {
	return split(p.memory.Signals[handle-FirstSignal].Load())
}

// pause sleeps in a long wait, since the proxy needs a core. Go's own sleeps last a millisecond.
func pause(polls int) {
	const eager, microseconds = 256, 20
	runtime.Gosched()
	if polls >= eager {
		_, _ = unix.Select(0, nil, nil, nil, &unix.Timeval{Usec: microseconds})
	}
}

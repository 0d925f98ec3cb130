package kernel

import (
	"errors"

	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/driver/kernelring"
	"github.com/ferry-xfer/ferry/store/cuda"
)

// A placement is where a ring's descriptor lies, and how all its memory is freed.
type placement struct {
	pointer uintptr
	free    func() error
}

func placeOnHost(_, slots int) (kernelring.Memory, placement, error) {
	const ringAt = 256 // past the descriptor's cache lines
	bytes, err := hostmem.Alloc(ringAt + kernelring.Size(slots))
	if err != nil {
		return kernelring.Memory{}, placement{}, err
	}
	memory, descriptor := kernelring.Format(bytes[ringAt:], slots)
	copy(bytes, descriptor)
	return memory, placement{hostmem.Address(bytes), func() error { return hostmem.Free(bytes) }}, nil
}

// A ringHost is the device behind GPU memory: see store/cuda's ring.go.
type ringHost interface {
	HostRing(size int) (bytes []byte, free func() error, err error)
}

func placeOnGPU(device, slots int) (memory kernelring.Memory, p placement, err error) {
	onGPU, err := cuda.Alloc(device, int64(kernelring.DescriptorSize))
	if err != nil {
		return memory, p, err
	}
	bytes, free, err := hook.Follow(onGPU).Device.(ringHost).HostRing(kernelring.Size(slots))
	if err != nil {
		return memory, p, errors.Join(err, onGPU.Close())
	}
	p = placement{onGPU.Pointer(), func() error { return errors.Join(free(), onGPU.Close()) }}
	memory, descriptor := kernelring.Format(bytes, slots)
	if _, err := onGPU.WriteAt(descriptor, 0); err != nil {
		return memory, p, errors.Join(err, p.free())
	}
	return memory, p, nil
}

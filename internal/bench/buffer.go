package bench

import (
	"errors"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/store/cuda"
)

// GPUMemory is the value of --memory that only kv and weights have.
const GPUMemory = "gpu"

// A Buffer is a region of a rank's own, on the host or on a GPU. The agent closes it.
type Buffer struct {
	*ferry.Region
	gpu *cuda.Memory
}

// NewBuffer takes the value of --memory. The device matters only for a GPU.
func NewBuffer(agent *ferry.Agent, memory string, device, size int) (b Buffer, err error) {
	switch memory {
	case GPUMemory:
		b.gpu, err = cuda.Alloc(device, int64(size))
		if err != nil {
			return b, err
		}
		b.Region, err = agent.Attach(b.gpu)
		if err != nil {
			return b, errors.Join(err, b.gpu.Close())
		}
	case "register":
		b.Region, err = agent.Register(make([]byte, size))
	default:
		b.Region, err = agent.Alloc(int64(size))
	}
	return b, err
}

// Edit gives change all of the bytes. A GPU's are copied to the host and back, so nothing may be in flight.
func (b Buffer) Edit(change func([]byte) error) error {
	if b.gpu == nil {
		return change(b.Bytes())
	}
	content := make([]byte, b.Size())
	if _, err := b.gpu.ReadAt(content, 0); err != nil {
		return err
	}
	if err := change(content); err != nil {
		return err
	}
	_, err := b.gpu.WriteAt(content, 0)
	return err
}

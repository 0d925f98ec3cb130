package kvbench

import (
	"errors"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/store/cuda"
)

// GPUMemory is the value of --memory that only this benchmark has.
const GPUMemory = "gpu"

// A tensor is one region of a rank's own pool, on the host or on a GPU. The agent closes it.
type tensor struct {
	*ferry.Region
	gpu *cuda.Memory
}

func newTensor(agent *ferry.Agent, memory string, device, size int) (t tensor, err error) {
	switch memory {
	case GPUMemory:
		t.gpu, err = cuda.Alloc(device, int64(size))
		if err != nil {
			return t, err
		}
		t.Region, err = agent.Attach(t.gpu)
		if err != nil {
			return t, errors.Join(err, t.gpu.Close())
		}
	case "register":
		t.Region, err = agent.Register(make([]byte, size))
	default:
		t.Region, err = agent.Alloc(int64(size))
	}
	return t, err
}

// edit gives change all of the bytes. A GPU's are copied to the host and back, so nothing may be in flight.
func (t tensor) edit(change func([]byte) error) error {
	if t.gpu == nil {
		return change(t.Bytes())
	}
	content := make([]byte, t.Size())
	if _, err := t.gpu.ReadAt(content, 0); err != nil {
		return err
	}
	if err := change(content); err != nil {
		return err
	}
	_, err := t.gpu.WriteAt(content, 0)
	return err
}

func regionsOf(tensors []tensor) (regions []*ferry.Region) {
	for _, t := range tensors {
		regions = append(regions, t.Region)
	}
	return regions
}

package gds

import (
	"errors"
	"fmt"
	"sync"

	"github.com/ferry-xfer/ferry/internal/driver/cufile"
	"github.com/ferry-xfer/ferry/internal/mem/region"
)

// gpuPage is the alignment that cuFile needs of GPU memory.
const gpuPage = 4096

// A memory is what is kept for some GPU memory, from its first copy with a file until it is closed.
type memory struct {
	gpu *gpu
	// base is the address that has been registered, or zero. unpinned says why it is zero.
	base     uintptr
	unpinned error
}

// memoryOf is called under the memory's guard. An error means that the memory must be staged.
func memoryOf(driver *cufile.Driver, g *region.GPUMemory) (*memory, error) {
	err := g.Pin.Take(func() (func() error, error) {
		m := new(memory)
		if err := g.Do(func() error { return m.register(driver, g) }); err != nil {
			return nil, err
		}
		m.gpu, g.Registration = openGPU(g.Ordinal), m
		return func() error { return m.release(driver, g) }, nil
	})
	m, _ := g.Registration.(*memory)
	return m, err
}

// register takes the whole pages of the memory, which are all that aligned pieces can touch.
func (m *memory) register(driver *cufile.Driver, g *region.GPUMemory) error {
	start, end := (g.Address+gpuPage-1)&^(gpuPage-1), (g.Address+uintptr(g.Size))&^(gpuPage-1)
	var err error
	switch {
	case g.Managed:
		return errors.New("the GPU memory is managed, so its pages may move")
	case g.Remappable: // a registration would keep to the old pages
		err = errors.New("it is from a pool or a mapping, whose pages may be replaced")
	default:
		err = driver.RegisterMemory(start, int64(end-start))
	}
	switch code := cufile.CodeOf(err); {
	case err == nil:
		m.base = start
	case code == cufile.MemoryAlreadyRegistered: // whose owner may undo that during a batch
		return err
	case code == cufile.DeviceNotSupported: // for which cuFile has only POSIX calls
		return err
	default:
		m.unpinned = fmt.Errorf("cuFile copies through its own buffers on the GPU, since the memory is not pinned: %w", err)
	}
	return nil
}

func (m *memory) release(driver *cufile.Driver, g *region.GPUMemory) error {
	idle := m.gpu.unref()
	return g.Do(func() error {
		for _, batch := range idle {
			batch.Destroy()
		}
		if m.base == 0 {
			return nil
		}
		return driver.DeregisterMemory(m.base)
	})
}

// batchesPerGPU bounds the threads that wait for cuFile, and the kernel's contexts that batches take.
const batchesPerGPU = 16

// A gpu has the batches of one device, while any memory refers to it.
type gpu struct {
	ordinal int
	users   int // under the lock of gpus

	slots chan struct{}
	idle  chan *cufile.Batch
}

var gpus = struct {
	sync.Mutex
	open map[int]*gpu
}{open: make(map[int]*gpu)}

func openGPU(ordinal int) *gpu {
	gpus.Lock()
	defer gpus.Unlock()
	g := gpus.open[ordinal]
	if g == nil {
		g = &gpu{ordinal: ordinal, slots: make(chan struct{}, batchesPerGPU), idle: make(chan *cufile.Batch, batchesPerGPU)}
		gpus.open[ordinal] = g
	}
	g.users++
	return g
}

// unref gives the last user the batches to destroy.
func (g *gpu) unref() (idle []*cufile.Batch) {
	gpus.Lock()
	defer gpus.Unlock()
	g.users--
	if g.users > 0 {
		return nil
	}
	delete(gpus.open, g.ordinal)
	for len(g.idle) > 0 {
		idle = append(idle, <-g.idle)
	}
	return idle
}

// takeBatch is for the holder of a slot, with the GPU's context current.
func (g *gpu) takeBatch(driver *cufile.Driver) (*cufile.Batch, error) {
	select {
	case batch := <-g.idle:
		return batch, nil
	default:
		return driver.NewBatch()
	}
}

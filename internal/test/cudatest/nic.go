package cudatest

import (
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/nic"
)

// A NIC wraps one that knows only host memory, so that it reaches the fake's devices as GPUDirect RDMA would.
type NIC struct {
	nic.Device
	fake   Fake
	counts *NICCounts
	shifts sync.Map // by a registration's Local, what to add to a device address
}

// NICCounts is what some NICs have done.
type NICCounts struct {
	DMABufs, PeerMemories atomic.Int64 // registrations
	Registered            atomic.Int64 // those of either kind that have not been closed
	Reads, Writes         atomic.Int64 // the bytes of operations, on either kind of memory
}

// NIC returns one that, like most hardware, does not promise that a completed write is in place.
func (d Fake) NIC(device nic.Device, counts *NICCounts) *NIC {
	return &NIC{Device: device, fake: d, counts: counts}
}

// Info is that of nic.Device.
func (c *NIC) Info() nic.Info {
	info := c.Device.Info()
	info.Delivers = false
	return info
}

// Register is that of nic.Device.
func (c *NIC) Register(memory nic.Memory, access nic.Access) (nic.Registration, error) {
	if memory.GPU == nil {
		return c.Device.Register(memory, access)
	}
	r := &registration{owner: c, memory: memory}
	err := r.register(1)
	if err != nil {
		return nil, err
	}
	at := r.bytes
	if memory.GPU.DMABuf < 0 {
		c.counts.PeerMemories.Add(1)
	} else {
		c.counts.DMABufs.Add(1)
		at, err = r.mapDMABuf()
	}
	if err == nil {
		r.Registration, err = c.Device.Register(nic.Memory{Address: at, Size: memory.Size}, access)
	}
	if err != nil {
		return nil, errors.Join(err, r.release())
	}
	c.shifts.Store(r.Local(), uint64(at-memory.Address))
	return r, nil
}

type registration struct {
	nic.Registration
	owner  *NIC
	memory nic.Memory
	bytes  uintptr // as peer memory
	mapped []byte
}

func (r *registration) register(change int) error {
	err := r.owner.fake.Call("fakeRegister", uintptr(unsafe.Pointer(&r.bytes)), r.memory.Address, uintptr(r.memory.Size), uintptr(change))
	if err == nil {
		r.owner.counts.Registered.Add(int64(change))
	}
	return err
}

func (r *registration) mapDMABuf() (uintptr, error) {
	gpu := r.memory.GPU
	start, err := unix.Seek(gpu.DMABuf, 0, io.SeekCurrent)
	if err != nil {
		return 0, err
	}
	within := gpu.Offset % int64(os.Getpagesize())
	r.mapped, err = unix.Mmap(gpu.DMABuf, start+gpu.Offset-within, int(within+r.memory.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return uintptr(cu.AddressOf(r.mapped).Plus(within)), err
}

func (r *registration) Close() error {
	r.owner.shifts.Delete(r.Local())
	return errors.Join(r.Registration.Close(), r.release())
}

func (r *registration) release() error {
	err := r.register(-1)
	if r.mapped != nil {
		err = errors.Join(err, unix.Munmap(r.mapped))
	}
	return err
}

// NewQueue is that of nic.Device.
func (c *NIC) NewQueue(wake chan<- struct{}) (nic.Queue, error) {
	q, err := c.Device.NewQueue(wake)
	if err != nil {
		return nil, err
	}
	return queue{q, c}, nil
}

type queue struct {
	nic.Queue
	owner *NIC
}

func (q queue) Post(id uint32, write bool, ops []nic.Op, segments []nic.Segment) (int, error) {
	segments = slices.Clone(segments)
	for i := range segments {
		if shift, ok := q.owner.shifts.Load(segments[i].Local); ok {
			segments[i].Address += shift.(uint64)
		}
	}
	started, err := q.Queue.Post(id, write, ops, segments)
	count := &q.owner.counts.Reads
	if write {
		count = &q.owner.counts.Writes
	}
	for _, op := range ops[:started] {
		for _, s := range segments[:op.Segments] {
			count.Add(int64(s.Size))
		}
		segments = segments[op.Segments:]
	}
	return started, err
}

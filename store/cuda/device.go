package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/driver/cu"
)

// queuesPerDevice bounds a device's page-locked buffers, and the threads that wait for it.
const queuesPerDevice = 8

// A device is what the process keeps on one GPU, while any memory, page lock or gate refers to it.
type device struct {
	ordinal int
	busID   string
	serial  int // a device that is opened again may have a new context
	driver  *cu.Driver
	context cu.Context
	kernel  cu.Kernel
	queues  chan *queue
	undo    []func(cu.Current) error
	users   atomic.Int64

	// Opening a mapping may enable peer access, and closing it may then take that away. So that waits for the
	// queues that count on access, and has it enabled afresh.
	peering sync.RWMutex
	peers   sync.Map // by serial, the one attempt to enable access to each

	mappings struct {
		sync.Mutex
		open map[cu.Handle]*mapping
	}
}

var devices = struct {
	sync.Mutex
	open   map[int]*device
	opened int
}{open: make(map[int]*device)}

// openDevice returns a reference.
func openDevice(ordinal int) (*device, error) {
	devices.Lock()
	defer devices.Unlock()
	d := devices.open[ordinal]
	if d == nil {
		devices.opened++
		d = &device{ordinal: ordinal, serial: devices.opened, queues: make(chan *queue, queuesPerDevice)}
		d.mappings.open = make(map[cu.Handle]*mapping)
		if err := d.open(); err != nil {
			return nil, err
		}
		devices.open[ordinal] = d
	}
	return d.retain(), nil
}

// retain is for those who hold a reference already. It never waits for another device to open.
func (d *device) retain() *device {
	d.users.Add(1)
	return d
}

func (d *device) release() error {
	if d.users.Add(-1) > 0 {
		return nil
	}
	devices.Lock()
	defer devices.Unlock()
	if d.users.Load() > 0 || devices.open[d.ordinal] != d { // it has been opened again meanwhile
		return nil
	}
	delete(devices.open, d.ordinal)
	return d.close()
}

func (d *device) open() (err error) {
	d.driver, err = cu.Open()
	if err != nil {
		return err
	}
	handle, err := d.driver.Device(d.ordinal)
	if err != nil {
		return err
	}
	d.busID, _ = handle.BusID() // only the choice of NICs needs it
	d.context, err = handle.Retain()
	if err != nil {
		return err
	}
	if err := d.context.Do(d.setUp); err != nil {
		return errors.Join(err, d.close())
	}
	return nil
}

// setUp makes all that copies need, since the driver may wait for running kernels when it loads or allocates.
func (d *device) setUp(c cu.Current) (err error) {
	d.kernel, err = c.LoadKernel()
	if err != nil {
		return fmt.Errorf("the driver cannot compile the copy kernel: %w", err)
	}
	d.undo = append(d.undo, func(c cu.Current) error { return c.UnloadKernel(d.kernel) })

	locked, err := c.AllocHost(queuesPerDevice * (tableSize + bounceSize))
	if err != nil {
		return err
	}
	d.undo = append(d.undo, func(c cu.Current) error { return c.FreeHost(locked) })

	for part := range slices.Chunk(locked, tableSize+bounceSize) {
		q := &queue{kernel: d.kernel, table: cu.TableIn(part[:tableSize]), bounce: bounce{buffer: part[tableSize:]}}
		q.stream, err = c.NewStream()
		if err != nil {
			return err
		}
		d.undo = append(d.undo, func(c cu.Current) error { return c.DestroyStream(q.stream) })
		q.event, err = c.NewEvent()
		if err != nil {
			return err
		}
		d.undo = append(d.undo, func(c cu.Current) error { return c.DestroyEvent(q.event) })
		d.queues <- q
	}
	return nil
}

func (d *device) close() error {
	err := d.context.Do(func(c cu.Current) (first error) {
		for _, undo := range slices.Backward(d.undo) {
			if err := undo(c); first == nil { // in a context that has crashed, they all fail alike
				first = err
			}
		}
		return first
	})
	return errors.Join(err, d.context.Release())
}

// withQueue returns once the device has finished with all that work has queued, whatever has failed.
func (d *device) withQueue(work func(*queue) error) error {
	q := <-d.queues
	defer func() { d.queues <- q }()
	return d.context.Do(func(c cu.Current) error {
		q.Current, q.enginesOnly = c, hasRing(d.ordinal)
		err := work(q)
		if err == nil {
			err = q.flush()
		}
		if err != nil {
			q.abandon()
		}
		if q.peering {
			q.peering = false
			d.peering.RUnlock()
		}
		return err
	})
}

// checkReach returns why this device's kernel may not touch a block of another's, or nil. That holds for
// as long as the caller has the queue.
func (d *device) checkReach(q *queue, b *block) error {
	if !b.plain {
		// Its owner grants access to each part of it, and a kernel that lacked it would crash the context.
		return errors.New("the memory is from a pool, a mapping or another process, which peer access does not cover")
	}
	if !q.peering {
		d.peering.RLock()
		q.peering = true
	}
	c := q.Current
	// Access is never disabled, because others in the process may have come to count on it.
	enable, _ := d.peers.LoadOrStore(b.device.serial, sync.OnceValue(func() error { return c.EnablePeer(b.device.context) }))
	if err := enable.(func() error)(); err != nil {
		return err
	}
	return c.CheckReach(b.start)
}

// A Device describes a GPU.
type Device struct {
	// Ordinal is what [Alloc] takes. It counts the devices that CUDA_VISIBLE_DEVICES leaves, as PyTorch does.
	Ordinal int
	Name    string
	// BusID is the address on the PCI bus, as sysfs spells it.
	BusID string
	// Size is the bytes of memory, used or not.
	Size int64
}

// Devices lists the GPUs that this process may use, or says why there are none. It makes no context on them.
func Devices() ([]Device, error) {
	devices, err := listDevices()
	if err != nil {
		return nil, fmt.Errorf("list GPUs: %w", err)
	}
	return devices, nil
}

func listDevices() ([]Device, error) {
	driver, err := cu.Open()
	if err != nil {
		return nil, err
	}
	count, err := driver.Count()
	if err != nil {
		return nil, err
	}
	devices := make([]Device, count)
	for ordinal := range devices {
		device, err := driver.Device(ordinal)
		if err != nil {
			return nil, err
		}
		name, nameErr := device.Name()
		busID, busErr := device.BusID()
		size, sizeErr := device.Size()
		if err := cmp.Or(nameErr, busErr, sizeErr); err != nil {
			return nil, err
		}
		devices[ordinal] = Device{ordinal, name, busID, size}
	}
	return devices, nil
}

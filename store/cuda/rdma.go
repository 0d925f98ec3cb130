package cuda

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/nic"
)

// Expose keeps a reference to the block until the exposure is closed, so that it is never freed while a NIC has it
// registered.
func (b *block) Expose() (e region.Exposure, err error) {
	if !b.guard.Acquire() {
		return e, errMemoryClosed
	}
	defer b.guard.Release()
	if b.managed { // registering it may well succeed, so that is no probe
		return e, errors.New("the memory is managed, so its pages may move while a NIC uses them")
	}
	d := b.device
	support := d.context.NICSupport()
	if support.Unsupported {
		return e, fmt.Errorf("GPU %d does not support GPUDirect RDMA", d.ordinal)
	}
	gpu := &nic.GPU{Ordinal: d.ordinal, DMABuf: -1}
	var first cu.Backing // zero unless the memory is from cuMemMap
	err = d.context.Do(func(c cu.Current) error {
		// What cuMemMap has made does not have the attribute.
		if err := c.SyncCopies(b.start); err != nil && (b.plain || cu.ResultOf(err) != cu.NotSupported) {
			return err
		}
		if !b.plain {
			first, _ = c.RetainBacking(b.start) // which fails for a pool's memory
		}
		if support.DMABuf {
			b.findDMABuf(c, gpu)
		}
		return nil
	})
	if err != nil {
		return e, fmt.Errorf("GPU %d: %w", d.ordinal, err)
	}

	e.Memory = nic.Memory{Address: uintptr(b.start), Size: b.size, GPU: gpu}
	switch {
	case support.Ordered:
	case support.Flushes:
		e.Flush = d.flush
	default:
		e.NotVisible = fmt.Errorf("GPU %d neither orders a NIC's writes before its kernels, nor can be flushed", d.ordinal)
	}
	if first != 0 {
		e.Replaced = func() bool {
			now, err := b.firstBacking()
			return now != first && !errors.Is(err, errMemoryClosed)
		}
	}
	b.refs.Add(1)
	e.Close = func() (err error) {
		if gpu.DMABuf >= 0 {
			err = unix.Close(gpu.DMABuf)
		}
		if first != 0 {
			d.releaseBacking(first)
		}
		return errors.Join(err, b.unref())
	}
	return e, nil
}

// findDMABuf leaves a block for which there is none to be registered as peer memory.
func (b *block) findDMABuf(c cu.Current, gpu *nic.GPU) {
	pages := pagesOf(b.start, b.size)
	size := int64(pages.end - pages.start)
	if found, err := b.device.driver.Find(b.start); err != nil || !found.Holds(pages.start, size) {
		return
	}
	fd, err := c.DMABuf(pages.start, size, false)
	if err != nil {
		return
	}
	gpu.DMABuf, gpu.Offset = fd, int64(b.start-pages.start)
	gpu.PCI = b.device.busID
	gpu.PCIeDMABuf = func() (fd int, err error) {
		err = b.device.context.Do(func(c cu.Current) (err error) {
			fd, err = c.DMABuf(pages.start, size, true)
			return err
		})
		return fd, err
	}
}

// BusID is that of [region.Device].
func (b *block) BusID() string { return b.device.busID }

func (d *device) flush() error {
	if err := d.context.Do(cu.Current.Flush); err != nil {
		return fmt.Errorf("GPU %d: %w", d.ordinal, err)
	}
	return nil
}

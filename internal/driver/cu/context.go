package cu

import (
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

const captureModeRelaxed = 2

// Count returns how many devices there are.
func (d *Driver) Count() (int, error) {
	var count int32
	err := d.Call("cuDeviceGetCount", uintptr(unsafe.Pointer(&count)))
	return int(count), err
}

// A Device is a CUdevice.
type Device struct {
	driver *Driver
	handle int32
}

// Device returns the one with an ordinal.
func (d *Driver) Device(ordinal int) (Device, error) {
	device := Device{driver: d}
	count, err := d.Count()
	if err != nil {
		return device, err
	}
	if ordinal < 0 || ordinal >= count {
		return device, errs.New(errs.ErrNotFound, "there is no GPU %d, since this process sees %d", ordinal, count)
	}
	err = d.Call("cuDeviceGet", uintptr(unsafe.Pointer(&device.handle)), uintptr(ordinal))
	return device, err
}

// Name returns the model.
func (d Device) Name() (string, error) { return d.text("cuDeviceGetName") }

// BusID returns the address on the PCI bus, in lower case as in sysfs.
func (d Device) BusID() (string, error) {
	id, err := d.text("cuDeviceGetPCIBusId")
	return strings.ToLower(id), err
}

func (d Device) text(function string) (string, error) {
	var text [256]byte
	err := d.driver.Call(function, uintptr(unsafe.Pointer(&text)), uintptr(len(text)), uintptr(d.handle))
	return unix.ByteSliceToString(text[:]), err
}

// Size returns the bytes of memory.
func (d Device) Size() (size int64, err error) {
	err = d.driver.Call("cuDeviceTotalMem_v2", uintptr(unsafe.Pointer(&size)), uintptr(d.handle))
	return size, err
}

// A Context is a reference to a device's primary context, which is the one that the CUDA runtime uses.
type Context struct {
	device Device
	handle uintptr
}

// Retain returns the primary context.
func (d Device) Retain() (Context, error) {
	c := Context{device: d}
	err := d.driver.Call("cuDevicePrimaryCtxRetain", uintptr(unsafe.Pointer(&c.handle)), uintptr(d.handle))
	return c, err
}

// Release undoes Retain. The last in the process destroys all that was made in the context.
func (c Context) Release() error {
	return c.device.driver.Call("cuDevicePrimaryCtxRelease_v2", uintptr(c.device.handle))
}

// Current has the calls that need a context. It is good only on the goroutine that [Context.Do] gave it to.
type Current struct{ driver *Driver }

// Do makes the context current for the length of work, and leaves the thread as it was.
func (c Context) Do(work func(Current) error) error {
	d := c.device.driver
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := d.Call("cuCtxPushCurrent_v2", c.handle); err != nil {
		return err
	}
	// What has been done to a thread can be undone, and the caller must not be led to think that work failed.
	var popped uintptr
	defer func() { d.call("cuCtxPopCurrent_v2", uintptr(unsafe.Pointer(&popped))) }()

	// By default, a call that waits or allocates fails while any thread captures a graph, and spoils that graph.
	mode := uint32(captureModeRelaxed)
	if err := d.Call("cuThreadExchangeStreamCaptureMode", uintptr(unsafe.Pointer(&mode))); err != nil {
		return err
	}
	defer func() { d.call("cuThreadExchangeStreamCaptureMode", uintptr(unsafe.Pointer(&mode))) }()
	return work(Current{d})
}

// EnablePeer lets kernels reach what cuMemAlloc has given another context, unless they already may.
func (c Current) EnablePeer(peer Context) error {
	if err := c.driver.Call("cuCtxEnablePeerAccess", peer.handle, 0); ResultOf(err) != PeerAccessAlreadyEnabled {
		return err
	}
	return nil
}

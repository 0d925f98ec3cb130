package cu

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file has the calls by which other processes, and RDMA NICs, reach device memory.

const (
	ipcLazyPeerAccess = 1
	handleTypeDMABuf  = 1
	dmaBufOverPCIe    = 1

	attributeSyncMemops = 6

	flushOptionHost = 1
	orderingOwner   = 100
	flushTarget     = 0 // the current context
	flushToOwner    = 100
)

// A Handle is a CUipcMemHandle. It stands for a whole allocation.
type Handle [8]uint64

// Export takes the start of an allocation that is [Allocation.Plain].
func (c Current) Export(start Address) (h Handle, err error) {
	err = c.driver.Call("cuIpcGetMemHandle", uintptr(unsafe.Pointer(&h)), uintptr(start))
	return h, err
}

// Import maps another process's allocation, which may be on a GPU that this one has peer access to.
func (c Current) Import(h Handle) (start Address, err error) {
	// The handle is passed by value. On arm64 that means by a pointer to a copy. On amd64 it goes on the stack, where
	// arguments start after the sixth, and takes no register.
	if runtime.GOARCH != "amd64" {
		err = c.driver.Call("cuIpcOpenMemHandle_v2", uintptr(unsafe.Pointer(&start)), uintptr(unsafe.Pointer(&h)), ipcLazyPeerAccess)
		return start, err
	}
	err = c.driver.Call("cuIpcOpenMemHandle_v2", uintptr(unsafe.Pointer(&start)), ipcLazyPeerAccess, 0, 0, 0, 0,
		uintptr(h[0]), uintptr(h[1]), uintptr(h[2]), uintptr(h[3]), uintptr(h[4]), uintptr(h[5]), uintptr(h[6]), uintptr(h[7]))
	return start, err
}

// Unmap undoes Import.
func (c Current) Unmap(start Address) error {
	return c.driver.Call("cuIpcCloseMemHandle", uintptr(start))
}

// An Attribute is a CUdevice_attribute.
type Attribute uint32

// The attributes that matter to NICs.
const (
	RDMASupported   Attribute = 116
	RDMAFlushes     Attribute = 117
	RDMAOrdering    Attribute = 118
	DMABufSupported Attribute = 124
)

// NICSupport is what a GPU does for RDMA NICs.
type NICSupport struct {
	Unsupported bool // it says that they cannot reach it. An old driver does not say
	DMABuf      bool
	Ordered     bool // its kernels see what a NIC has written, with no flush
	Flushes     bool // [Current.Flush] works
}

// NICSupport promises nothing on which the driver is silent.
func (c Context) NICSupport() NICSupport {
	ask := func(a Attribute, otherwise int32) (value int32) {
		d := c.device
		if d.driver.call("cuDeviceGetAttribute", uintptr(unsafe.Pointer(&value)), uintptr(a), uintptr(d.handle)) != Success {
			return otherwise
		}
		return value
	}
	return NICSupport{
		Unsupported: ask(RDMASupported, 1) == 0, DMABuf: ask(DMABufSupported, 0) != 0,
		Ordered: ask(RDMAOrdering, 0) >= orderingOwner, Flushes: ask(RDMAFlushes, 0)&flushOptionHost != 0,
	}
}

// SyncCopies makes the synchronous copies of an allocation return only once they are done, so that no NIC overtakes one.
func (c Current) SyncCopies(at Address) error {
	on := uint32(1)
	return c.driver.Call("cuPointerSetAttribute", uintptr(unsafe.Pointer(&on)), attributeSyncMemops, uintptr(at))
}

// DMABuf returns a descriptor, which the caller closes, for whole host pages' worth of one allocation. With pcie
// it maps them through the PCIe BAR, even where the GPU has a coherent link to the CPU. That needs CUDA 12.8.
func (c Current) DMABuf(at Address, size int64, pcie bool) (int, error) {
	var flags uintptr
	if pcie {
		flags = dmaBufOverPCIe
	}
	var fd int32
	if err := c.driver.Call("cuMemGetHandleForAddressRange", uintptr(unsafe.Pointer(&fd)), uintptr(at), uintptr(size), handleTypeDMABuf, flags); err != nil {
		return -1, err
	}
	unix.CloseOnExec(int(fd))
	return int(fd), nil
}

// Flush returns once this context's kernels would see the writes that NICs have completed.
func (c Current) Flush() error {
	return c.driver.Call("cuFlushGPUDirectRDMAWrites", flushTarget, flushToOwner)
}

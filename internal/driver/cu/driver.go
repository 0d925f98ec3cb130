// Package cu binds the CUDA driver API, which it loads at run time. It only translates.
//
// Work always goes to a stream that the caller names, so it does not matter which default stream a program uses.
package cu

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/ebitengine/purego"

	"github.com/ferry-xfer/ferry/internal/driver/dl"
)

// Library is the one that [Open] loads. Only tests change it.
var Library = "libcuda.so.1"

// symbols are all in the driver since CUDA 11.0. A suffix is the one that cuda.h gives the plain name.
var symbols = []string{
	"cuInit", "cuGetErrorName", "cuGetErrorString",
	"cuDeviceGetCount", "cuDeviceGet", "cuDeviceGetName", "cuDeviceGetPCIBusId", "cuDeviceTotalMem_v2",
	"cuDevicePrimaryCtxRetain", "cuDevicePrimaryCtxRelease_v2", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2",
	"cuThreadExchangeStreamCaptureMode", "cuCtxEnablePeerAccess", "cuCtxSynchronize",
	"cuMemAlloc_v2", "cuMemFree_v2", "cuMemGetAddressRange_v2", "cuPointerGetAttribute", "cuPointerGetAttributes",
	"cuMemHostAlloc", "cuMemFreeHost", "cuMemHostRegister_v2", "cuMemHostUnregister",
	"cuCtxGetStreamPriorityRange", "cuStreamCreateWithPriority",
	"cuStreamDestroy_v2", "cuStreamQuery", "cuStreamSynchronize", "cuStreamWaitEvent",
	"cuEventCreate", "cuEventDestroy_v2", "cuEventRecord", "cuEventQuery", "cuEventSynchronize",
	"cuMemcpyAsync", "cuMemsetD8Async", "cuModuleLoadData", "cuModuleUnload", "cuModuleGetFunction", "cuLaunchKernel",
	"cuDeviceGetAttribute", "cuPointerSetAttribute", "cuIpcGetMemHandle", "cuIpcCloseMemHandle",
	"cuMemRetainAllocationHandle", "cuMemRelease", "cuMemExportToShareableHandle", "cuMemImportFromShareableHandle",
	"cuMemAddressReserve", "cuMemAddressFree", "cuMemMap", "cuMemUnmap", "cuMemSetAccess",
}

// optional symbols came later. A call of one that the driver lacks is NotSupported.
var optional = []string{"cuIpcOpenMemHandle_v2", "cuFlushGPUDirectRDMAWrites", "cuMemGetHandleForAddressRange"}

// A Driver is a library that has been loaded.
type Driver struct{ functions dl.Symbols }

var drivers sync.Map // by library

// Open returns the driver, once it has found a device.
func Open() (*Driver, error) {
	known, ok := drivers.Load(Library)
	if !ok {
		d, err := Load(Library)
		if err != nil {
			return nil, fmt.Errorf("no usable NVIDIA driver: %w", err)
		}
		known, _ = drivers.LoadOrStore(Library, d)
	}
	d := known.(*Driver)
	switch err := d.Call("cuInit", 0); ResultOf(err) {
	case Success:
		return d, nil
	case StubLibrary:
		return nil, fmt.Errorf("%s is the CUDA toolkit's stub and not a driver; take its directory off LD_LIBRARY_PATH: %w", Library, err)
	case NoDevice:
		return nil, fmt.Errorf("the NVIDIA driver sees no GPU; check CUDA_VISIBLE_DEVICES, and what a container is given: %w", err)
	default:
		return nil, fmt.Errorf("the NVIDIA driver does not start: %w", err)
	}
}

// Load finds a library's functions, and any more that are named, and calls none.
func Load(library string, more ...string) (*Driver, error) {
	d := &Driver{make(dl.Symbols)}
	for _, name := range slices.Concat(symbols, more) {
		d.functions[name] = new(uintptr)
	}
	later := make(dl.Symbols)
	for _, name := range optional {
		later[name] = new(uintptr)
	}
	if err := dl.Load(library, d.functions, later); err != nil {
		return nil, err
	}
	maps.Copy(d.functions, later)
	return d, nil
}

// Call calls a function that returns a CUresult. A pointer must be converted in the list of arguments itself,
// which keeps its target alive and in place.
//
//go:uintptrescapes
func (d *Driver) Call(name string, args ...uintptr) error {
	if result := d.call(name, args...); result != Success {
		return &Error{name, result, d.describe(result)}
	}
	return nil
}

//go:uintptrescapes
func (d *Driver) call(name string, args ...uintptr) Result {
	function := *d.functions[name]
	if function == 0 {
		return NotSupported
	}
	result, _, _ := purego.SyscallN(function, args...)
	return Result(result)
}

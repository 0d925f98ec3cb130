// Package cufile binds cuFile, the library of GPUDirect Storage, which it loads at run time.
//
// Calls that name GPU memory or a batch need that GPU's context to be current.
package cufile

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/ferry-xfer/ferry/internal/driver/dl"
)

// Only tests change these.
var (
	// Library is the one that [Open] loads.
	Library = "libcufile.so.0"
	// AcceptCompatibilityMode has [Support.Check] pass every file, so that cuFile can be tested on any host with a GPU.
	AcceptCompatibilityMode bool

	modulesFile = "/proc/modules"
)

// symbols are all in the library since CUDA 11.6.
var symbols = []string{
	"cuFileDriverOpen", "cuFileDriverGetProperties", "cuFileHandleRegister", "cuFileHandleDeregister", "cuFileBufRegister", "cuFileBufDeregister",
	"cuFileBatchIOSetUp", "cuFileBatchIOSubmit", "cuFileBatchIOGetStatus", "cuFileBatchIOCancel", "cuFileBatchIODestroy",
}

// A Driver is a library that has been opened. It stays so, since opening it takes up to seconds.
type Driver struct {
	functions               dl.Symbols
	useCount, parameterBool uintptr // zero in older libraries
}

var drivers sync.Map // by library, the one attempt to open each

// Open returns the driver.
func Open() (*Driver, error) {
	library := Library
	attempt, ok := drivers.Load(library)
	if !ok {
		attempt, _ = drivers.LoadOrStore(library, sync.OnceValues(func() (*Driver, error) { return open(library) }))
	}
	return attempt.(func() (*Driver, error))()
}

func open(library string) (*Driver, error) {
	d, err := load(library)
	if err != nil {
		return nil, err
	}
	if _, err := os.ReadFile(modulesFile); err != nil && !d.isInUse() {
		return nil, fmt.Errorf("cuFileDriverOpen never returns if it cannot read the kernel's modules: %w", err)
	}
	if err := d.call("cuFileDriverOpen"); err != nil {
		return nil, err
	}
	return d, nil
}

func load(library string) (*Driver, error) {
	d := &Driver{functions: make(dl.Symbols)}
	for _, name := range symbols {
		d.functions[name] = new(uintptr)
	}
	return d, dl.Load(library, d.functions, dl.Symbols{"cuFileUseCount": &d.useCount, "cuFileGetParameterBool": &d.parameterBool})
}

// isInUse reports whether another part of the program has opened the library.
func (d *Driver) isInUse() bool {
	if d.useCount == 0 {
		return false
	}
	count, _, _ := purego.SyscallN(d.useCount)
	return int64(count) > 0
}

// call calls a function that returns a CUfileError_t. On amd64 and arm64 its two fields come back in one register.
//
//go:uintptrescapes
func (d *Driver) call(name string, args ...uintptr) error {
	both, _, _ := purego.SyscallN(*d.functions[name], args...)
	if r := *(*result)(unsafe.Pointer(&both)); r.Err != 0 {
		return &callError{name, r}
	}
	return nil
}

// A Code is a CUfileOpError.
type Code uint32

// The codes that are told apart, or explained.
const (
	DriverNotInitialized    Code = 5001
	PlatformNotSupported    Code = 5007
	IONotSupported          Code = 5008
	DeviceNotSupported      Code = 5009
	CUDADriverError         Code = 5011
	InvalidFileType         Code = 5018
	MemoryAlreadyRegistered Code = 5023
	InternalError           Code = 5030
	SetUpError              Code = 5033
	PinningFailed           Code = 5036
)

var meanings = map[Code]string{
	DriverNotInitialized:    "the nvidia-fs module is not loaded",
	PlatformNotSupported:    "it does not support this platform",
	IONotSupported:          "it does not support this file",
	DeviceNotSupported:      "it does not support this GPU",
	InvalidFileType:         "it does not support this type of file",
	MemoryAlreadyRegistered: "the memory is registered already",
	SetUpError:              "it cannot start, perhaps for want of an NVIDIA driver",
	PinningFailed:           "the GPU has no room to pin the memory",
}

type result struct {
	Err   Code
	CuErr uint32
}

type callError struct {
	call string
	result
}

func (e *callError) Error() string {
	meaning := meanings[e.Err]
	if e.Err == CUDADriverError {
		meaning = fmt.Sprint("CUDA error ", e.CuErr)
	} else if meaning == "" {
		meaning = "see cufile.log"
	}
	return fmt.Sprintf("%s: %s (cuFile error %d)", e.call, meaning, e.Err)
}

// CodeOf returns what the library answered, or zero.
func CodeOf(err error) Code {
	if failure, ok := errors.AsType[*callError](err); ok {
		return failure.Err
	}
	return 0
}

const handleTypeFD = 1

type descriptor struct {
	Type  uint32
	_     uint32
	FD    int32 `c:"handle.fd"`
	_     uint32
	FsOps uintptr
}

// A Handle is a registered file.
type Handle uintptr

// RegisterFile takes a descriptor that was opened with O_DIRECT, and stays open until DeregisterFile. The library opens
// the file again. When it closes that, here if it fails or else in DeregisterFile, the process loses its POSIX record locks.
func (d *Driver) RegisterFile(fd int) (h Handle, err error) {
	described := descriptor{Type: handleTypeFD, FD: int32(fd)}
	err = d.call("cuFileHandleRegister", uintptr(unsafe.Pointer(&h)), uintptr(unsafe.Pointer(&described)))
	return h, err
}

// DeregisterFile undoes RegisterFile.
func (d *Driver) DeregisterFile(h Handle) {
	purego.SyscallN(*d.functions["cuFileHandleDeregister"], uintptr(h))
}

// RegisterMemory pins GPU memory. Other memory goes through the library's buffers on the GPU.
func (d *Driver) RegisterMemory(base uintptr, size int64) error {
	return d.call("cuFileBufRegister", base, uintptr(size), 0)
}

// DeregisterMemory undoes RegisterMemory.
func (d *Driver) DeregisterMemory(base uintptr) error { return d.call("cuFileBufDeregister", base) }

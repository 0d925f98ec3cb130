package cu

import (
	_ "embed"
	"errors"
	"unsafe"
)

//go:embed copy.ptx
var kernelText string

const (
	kernelName   = "ferry_copy"
	warp         = 32
	blockThreads = 4 * warp
)

// A Row is one warp's work: a copy of any size and alignment.
type Row struct {
	Dst, Src Address
	Size     int64
	_        int64 // keeps rows aligned for wide loads
}

// RowSize is the bytes in a Row.
const RowSize = int(unsafe.Sizeof(Row{}))

// TableIn returns an empty table that fills memory, which is aligned to a row.
func TableIn(memory []byte) []Row {
	return unsafe.Slice((*Row)(unsafe.Pointer(&memory[0])), len(memory)/RowSize)[:0]
}

// A Kernel makes all the copies in a table.
type Kernel struct{ module, function uintptr }

// LoadKernel has the driver compile the kernel for the current device.
func (c Current) LoadKernel() (k Kernel, err error) {
	text, name := []byte(kernelText+"\x00"), []byte(kernelName+"\x00")
	if err := c.driver.Call("cuModuleLoadData", uintptr(unsafe.Pointer(&k.module)), uintptr(unsafe.Pointer(&text[0]))); err != nil {
		return Kernel{}, err
	}
	if err := c.driver.Call("cuModuleGetFunction", uintptr(unsafe.Pointer(&k.function)), k.module, uintptr(unsafe.Pointer(&name[0]))); err != nil {
		return Kernel{}, errors.Join(err, c.UnloadKernel(k))
	}
	return k, nil
}

// UnloadKernel undoes LoadKernel.
func (c Current) UnloadKernel(k Kernel) error { return c.driver.Call("cuModuleUnload", k.module) }

// Launch queues the copies of a table that is not empty. The kernel reads the table where it is, so that must
// be page-locked, and be left alone until the stream is idle.
func (c Current) Launch(s Stream, k Kernel, table []Row) error {
	rows, count := Address(unsafe.Pointer(&table[0])), uint32(len(table))
	parameters := [...]unsafe.Pointer{unsafe.Pointer(&rows), unsafe.Pointer(&count)}
	return c.driver.Call("cuLaunchKernel", k.function, uintptr(blocksFor(len(table))), 1, 1, blockThreads, 1, 1,
		0, uintptr(s), uintptr(unsafe.Pointer(&parameters)), 0)
}

func blocksFor(rows int) int { return (rows*warp + blockThreads - 1) / blockThreads }

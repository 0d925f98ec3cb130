package cu

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// A Result is a CUresult.
type Result uint32

// The results that are told apart.
const (
	Success                  Result = 0
	InvalidValue             Result = 1
	OutOfMemory              Result = 2
	StubLibrary              Result = 34
	NoDevice                 Result = 100
	InvalidContext           Result = 201
	InvalidHandle            Result = 400
	NotFound                 Result = 500
	NotReady                 Result = 600
	PeerAccessAlreadyEnabled Result = 704
	NotSupported             Result = 801
	Unknown                  Result = 999
)

// An Error is a call that has failed.
type Error struct {
	call        string
	result      Result
	description string
}

func (e *Error) Error() string { return e.call + ": " + e.description }

// Is makes exhausted memory an ErrLimit.
func (e *Error) Is(kind error) bool { return kind == errs.ErrLimit && e.result == OutOfMemory }

// ResultOf returns what the driver answered.
func ResultOf(err error) Result {
	if err == nil {
		return Success
	}
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.result
	}
	return Unknown
}

func (d *Driver) describe(result Result) string {
	var name, text *byte
	if d.call("cuGetErrorName", uintptr(result), uintptr(unsafe.Pointer(&name))) != Success ||
		d.call("cuGetErrorString", uintptr(result), uintptr(unsafe.Pointer(&text))) != Success {
		return fmt.Sprint("CUDA error ", uint32(result))
	}
	return fmt.Sprintf("%s (%s)", unix.BytePtrToString(text), unix.BytePtrToString(name))
}

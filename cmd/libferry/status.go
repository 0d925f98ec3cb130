package main

// #include "exports.h"
// __attribute__((visibility("hidden"))) void set_cause(int32_t number, const char *path, int64_t length);
import "C"

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"unsafe"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/group"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/compat/nixl"
	"github.com/ferry-xfer/ferry/internal/driver/kernelring"
	"github.com/ferry-xfer/ferry/weights"
)

const pendingText = "ferry: not done yet"

// The kinds of error that only this library has.
var (
	errPending   = errors.New(pendingText)
	errBadHandle = errors.New("bad handle")
	errInvalid   = errors.New("invalid argument")
)

// statuses is in order of precedence, since an error may be of several kinds.
var statuses = []struct {
	kind   error
	status C.ferry_status
}{
	{errPending, C.FERRY_PENDING},
	{errBadHandle, C.FERRY_BAD_HANDLE},
	{errInvalid, C.FERRY_INVALID},
	{kernelring.ErrBadHandle, C.FERRY_BAD_HANDLE},
	{kernelring.ErrInvalid, C.FERRY_INVALID},
	{weights.ErrTorn, C.FERRY_TORN},
	{nixl.ErrNotPosted, C.FERRY_INVALID},
	{group.ErrMismatch, C.FERRY_MISMATCH},
	{ferry.ErrPeerLost, C.FERRY_PEER_LOST},
	{ferry.ErrRevoked, C.FERRY_REVOKED},
	{ferry.ErrDenied, C.FERRY_DENIED},
	{ferry.ErrClosed, C.FERRY_CLOSED},
	{ferry.ErrRange, C.FERRY_RANGE},
	{ferry.ErrNotFound, C.FERRY_NOT_FOUND},
	{ferry.ErrExists, C.FERRY_EXISTS},
	{ferry.ErrActive, C.FERRY_ACTIVE},
	{ferry.ErrLimit, C.FERRY_LIMIT},
	{context.DeadlineExceeded, C.FERRY_TIMEOUT},
	{context.Canceled, C.FERRY_CANCELLED},
}

func statusOf(err error) C.ferry_status {
	if err == nil {
		return C.FERRY_OK
	}
	for _, s := range statuses {
		if errors.Is(err, s.kind) {
			return s.status
		}
	}
	return C.FERRY_FAILED
}

// call runs the body of an exported function, and leaves its error for ferry_error and its like.
func call(body func() error) C.ferry_status {
	err := catchPanic(body)
	if err == nil {
		return C.FERRY_OK
	}
	if errors.Is(err, errPending) { // which is the result of most polls, and so is kept cheap
		C.set_error(bytesOf(pendingText), C.int64_t(len(pendingText)))
		return C.FERRY_PENDING
	}
	text, path := errorText(err), pathOf(err)
	number, _ := errors.AsType[syscall.Errno](err)
	C.set_error(bytesOf(text), C.int64_t(len(text)))
	C.set_cause(C.int32_t(number), bytesOf(path), C.int64_t(len(path)))
	return statusOf(err)
}

// pathOf returns the file that an error is about, or "".
func pathOf(err error) string {
	if failure, ok := errors.AsType[*errs.FileError](err); ok {
		return failure.Path
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return failure.Path
	}
	return ""
}

func bytesOf(text string) *C.char { return (*C.char)(unsafe.Pointer(unsafe.StringData(text))) }

// catchPanic turns a panic into an error, since it would end a process that is not ours.
func catchPanic(body func() error) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case argumentError:
			err = cause.error
		default:
			err = fmt.Errorf("ferry: internal error: %v", cause)
		}
	}()
	return body()
}

// An argumentError is the panic of a failed argument check. Panicking lets each check be an expression.
type argumentError struct{ error }

func refuse(kind error, format string, args ...any) {
	panic(argumentError{fmt.Errorf("ferry: %w", errs.New(kind, format, args...))})
}

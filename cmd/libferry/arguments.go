package main

// #include "exports.h"
import "C"

import (
	"context"
	"slices"
	"time"
	"unsafe"
)

// These check a caller's arguments. They panic on a bad one, so they are only for use within [call].

const (
	// maxBytes is all that a process can address.
	maxBytes = 1 << 47
	// maxOptions is more than any release's options will take.
	maxOptions = 1024
)

// nonNull returns a pointer that must not be null.
func nonNull[T any](pointer *T, name string) *T {
	if pointer == nil {
		refuse(errInvalid, "%s is NULL", name)
	}
	return pointer
}

// text copies a string that must not be null.
func text(pointer *C.const_char, name string) string {
	return C.GoString(nonNull(pointer, name))
}

// array returns the caller's own memory, which must not be kept unless the header says so.
func array[T any](first *T, count C.int64_t, name string) []T {
	switch {
	case count < 0 || count > maxBytes/C.int64_t(unsafe.Sizeof(*first)):
		refuse(errInvalid, "%s cannot have a length of %d", name, count)
	case count > 0:
		nonNull(first, name)
	}
	return unsafe.Slice(first, count)
}

// bytesAt is array for a void pointer.
func bytesAt(first unsafe.Pointer, count C.int64_t, name string) []byte {
	return array((*byte)(first), count, name)
}

// options copies a struct that starts with its size. Fields that an older caller lacks are zero, and so must be those
// that only a newer caller has.
func options[T any](given *T) (known T) {
	if given == nil {
		return known
	}
	size := *(*uint64)(unsafe.Pointer(given))
	if size < 8 || size > maxOptions || size%8 != 0 {
		refuse(errInvalid, "the size of the options is %d; set it to their sizeof", size)
	}
	theirs := unsafe.Slice((*byte)(unsafe.Pointer(given)), size)
	taken := copy(unsafe.Slice((*byte)(unsafe.Pointer(&known)), unsafe.Sizeof(known)), theirs)
	if slices.ContainsFunc(theirs[taken:], func(b byte) bool { return b != 0 }) {
		refuse(errInvalid, "an option is set that this version of the library does not have")
	}
	return known
}

// flags returns bits that must all be among those known.
func flags(given, known C.uint32_t) C.uint32_t {
	if given&^known != 0 {
		refuse(errInvalid, "the flags %#x mean nothing here", given&^known)
	}
	return given
}

// expired is the context of every poll, since making one takes longer than most polls.
var expired = func() context.Context {
	ctx, stop := context.WithTimeout(context.Background(), 0)
	stop()
	return ctx
}()

// timeoutContext returns a context for a timeout. A negative timeout never expires.
func timeoutContext(timeout C.int64_t) (context.Context, context.CancelFunc) {
	if timeout < 0 {
		return context.Background(), func() {}
	} else if timeout == 0 {
		return expired, func() {}
	}
	return context.WithTimeout(context.Background(), time.Duration(timeout))
}

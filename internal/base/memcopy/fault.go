package memcopy

import (
	"runtime/debug"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// A Fault is an access to memory that the system refused with SIGSEGV or SIGBUS. It is [syscall.EFAULT] too.
type Fault struct{ Address uintptr }

// FaultCauses ends the text of every error about a fault.
const FaultCauses = "it is read-only or unmapped, or its file has been truncated or is on a full or failing disk"

func (*Fault) Error() string { return "memory has faulted: " + FaultCauses }

func (*Fault) Unwrap() error { return errs.Permanent(syscall.EFAULT) }

// Catch calls touch, and returns a [*Fault] in place of a crash. Touch ends at the fault, so it must leave nothing
// half done but the bytes that it copies.
func Catch(touch func()) (err error) {
	before, returned := debug.SetPanicOnFault(true), false
	defer func() {
		debug.SetPanicOnFault(before)
		if !returned {
			err = faultOf(recover())
		}
	}()
	touch()
	returned = true
	return nil
}

// One is the built-in copy, for memory that may fault. It repeats Catch, since calling a closure takes longer than
// copying a small message.
func One(dst, src []byte) (err error) {
	before, returned := debug.SetPanicOnFault(true), false
	defer func() {
		debug.SetPanicOnFault(before)
		if !returned {
			err = faultOf(recover())
		}
	}()
	copy(dst, src)
	returned = true
	return nil
}

// faultOf passes on any other panic.
func faultOf(cause any) error {
	switch cause := cause.(type) {
	case nil: // the goroutine is exiting
		return nil
	case interface{ Addr() uintptr }:
		return &Fault{cause.Addr()}
	default:
		panic(cause)
	}
}

package main

// #include "exports.h"
import "C"

import (
	"syscall"

	"github.com/ferry-xfer/ferry/internal/base/clofork"
)

// ballast is never touched, so it takes no memory itself. It lets that much more garbage pile up before a collection. The
// library's heap is mostly a few MiB, so a program that makes a request for each transfer would spend a fifth of that
// time collecting.
var ballast []byte

func init() {
	ballast = make([]byte, 8<<20)
	restoreDescriptorLimit()
	clofork.Install(forks{})
}

// restoreDescriptorLimit undoes what package syscall has just done, which is to set the soft limit to one under the
// hard one. The program may use select, and its children inherit the limit.
func restoreDescriptorLimit() {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil && limit.Cur == limit.Max-1 {
		limit.Cur = uint64(C.first_descriptor_limit())
		_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit) // which is allowed within the hard limit
	}
}

// forks are those of the program, by way of pthread_atfork.
type forks struct{}

func (forks) HoldForks()      { C.hold_forks() }
func (forks) AllowForks()     { C.allow_forks() }
func (forks) Mark(fd uintptr) { C.close_on_fork(C.int(fd)) }

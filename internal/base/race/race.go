//go:build race

package race

import (
	"os"
	"sync"
	"syscall"
)

// Enabled reports whether this is a race build.
const Enabled = true

// The detector takes every read by package syscall to follow every earlier write. Empty ones on the
// null device join that order, so a program may also learn of a transfer by a pipe or socket of its own.
var null, _ = syscall.Open(os.DevNull, syscall.O_RDWR|syscall.O_CLOEXEC, 0)

// Sent marks the moment before bytes are handed to a ring or a raw socket.
func Sent() { _, _ = syscall.Write(null, nil) }

// Received orders the caller after every earlier Sent.
func Received() { _, _ = syscall.Read(null, nil) }

var copying sync.Mutex

// BeginCopy orders Ferry's copies among themselves, until EndCopy. A list may overlap itself, and
// bulk lanes then write the same bytes at once, which the API allows.
func BeginCopy() { copying.Lock() }

// EndCopy follows BeginCopy.
func EndCopy() { copying.Unlock() }

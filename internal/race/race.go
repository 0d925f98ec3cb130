//go:build race

package race

import "sync/atomic"

// Enabled reports whether this is a race build.
const Enabled = true

var wire atomic.Uint64

// Sent marks the moment before bytes are handed to a ring or a raw socket.
func Sent() { wire.Add(1) }

// Received orders the caller after every earlier Sent.
func Received() { wire.Load() }

//go:build !race

package race

// Enabled reports whether this is a race build.
const Enabled = false

// Sent does nothing outside race builds.
func Sent() {}

// Received does nothing outside race builds.
func Received() {}

// BeginCopy does nothing outside race builds.
func BeginCopy() {}

// EndCopy does nothing outside race builds.
func EndCopy() {}

//go:build !linux

package hostmem

// IsReadOnly reports whether all of memory is known to be mapped for reading and not for writing.
func IsReadOnly([]byte) bool { return false }

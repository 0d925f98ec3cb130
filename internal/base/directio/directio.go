// Package directio is how the file store lends a descriptor to a library that makes its own calls.
package directio

// An Opener is the Batcher of a file.
type Opener interface {
	// OpenDirect opens the file again with O_DIRECT. The caller closes it.
	OpenDirect() (File, error)
}

// A File is a descriptor that bypasses the page cache.
type File struct {
	FD                 int
	Readable, Writable bool
	// Unit is a power of two, at least 4 KiB. I/O in whole units shares no page with I/O through the cache.
	Unit int64
}

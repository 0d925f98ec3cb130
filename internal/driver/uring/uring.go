// Package uring reads and writes files in batches, through Linux's io_uring.
//
// A batch has its own ring and returns only when the kernel has finished with all of it. So no ring
// refers to a descriptor or to memory between calls, and either can be closed without telling a ring.
package uring

// MaxVector is the most pieces of memory that one operation may have.
const MaxVector = 1024

// An Op is one vectored read or write.
type Op struct {
	FD     int
	Off    int64
	Vector [][]byte // of pieces that are not empty
	// Result is the count of bytes moved, which may be short, or a negated error number. It is left as it
	// was if the operation was never submitted.
	Result int
}

package transport

// A Splicer is a lane that may be able to send a body from a pipe, without copying it.
type Splicer interface {
	// CanSplice has the same answer for as long as the lane lives.
	CanSplice() bool
	// Splice is Send for a body that is all that a pipe holds. The pipe may be closed once it returns, but the kernel may read
	// the pages that were in it until the peer has the body. After an error the lane is of no use.
	Splice(head []byte, pipe, size int) error
}

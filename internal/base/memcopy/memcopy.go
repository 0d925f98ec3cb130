// Package memcopy copies between scattered pieces of memory.
//
// Cold, scattered pieces defeat the hardware's prefetcher, and an ordinary store first reads the
// line that it is about to replace. The kernels here fetch the pieces to come while they copy the
// present one, and can store past the cache.
package memcopy

// A Mode says how the destination is written.
type Mode bool

const (
	// Cached leaves the destination in the cache, for bytes that are read soon.
	Cached Mode = false
	// Streamed bypasses the cache, for transfers that would only flush it.
	Streamed Mode = true
)

// longMove is the size from which a kernel for amd64 copies parts of a move side by side. Below it, one piece needs no kernel.
const longMove = 16 << 10

// A Copier holds scratch space, so that copies do not allocate. The zero value is ready. It is for
// one goroutine at a time.
type Copier struct {
	plan plan
}

// Copy copies the pieces of src, end to end, to those of dst, until either runs out. The pieces need
// not line up. Every byte is visible to other cores before any later store is.
//
// The kernels cannot be preempted, so one call should copy one chunk, not a whole transfer. The only error is a [*Fault].
func (c *Copier) Copy(dst, src [][]byte, mode Mode) error {
	err := Catch(func() { c.plan.copy(dst, src, mode) })
	if err != nil {
		c.plan = plan{} // or it would keep the caller's memory alive
	}
	return err
}

// Gather copies pieces into one buffer.
func (c *Copier) Gather(dst []byte, src [][]byte, mode Mode) error {
	if len(src) == 1 && isShort(dst, mode) {
		return One(dst, src[0])
	}
	return c.Copy([][]byte{dst}, src, mode)
}

// Scatter copies one buffer into pieces.
func (c *Copier) Scatter(dst [][]byte, src []byte, mode Mode) error {
	if len(dst) == 1 && isShort(src, mode) {
		return One(dst[0], src)
	}
	return c.Copy(dst, [][]byte{src}, mode)
}

func isShort(buffer []byte, mode Mode) bool { return mode == Cached && len(buffer) < longMove }

// Warm takes the TLB misses of the pieces' pages all at once, for a copy that does not look ahead, as the kernel's does not.
func Warm(pieces [][]byte) { warm(pieces) }

// copyGeneric is the generic version of the kernels.
func copyGeneric(dst, src [][]byte) {
	var from []byte
	for _, to := range dst {
		for len(to) > 0 {
			for len(from) == 0 {
				if len(src) == 0 {
					return
				}
				from, src = src[0], src[1:]
			}
			n := copy(to, from)
			to, from = to[n:], from[n:]
		}
	}
}

// Advance drops the first n bytes of pieces. It may shorten a piece in place.
func Advance(pieces [][]byte, n int) [][]byte {
	for len(pieces) > 0 && n >= len(pieces[0]) {
		n -= len(pieces[0])
		pieces = pieces[1:]
	}
	if n > 0 {
		pieces[0] = pieces[0][n:]
	}
	return pieces
}

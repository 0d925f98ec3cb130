package wire

import "math"

// A Pull asks the owner of a share to fill a stretch of it, by reading the whole of one of the sender's.
// It is how a peer writes objects, whose owner must know where the write starts and ends.
type Pull struct {
	Into         Extent
	Source       uint64 // the key of the sender's share, which holds Into.Len bytes
	SourceStaged bool
}

const pullSize = 33

// Append encodes the pull.
func (p Pull) Append(b []byte) []byte {
	for _, field := range [...]uint64{p.Into.Share, uint64(p.Into.Off), uint64(p.Into.Len), p.Source} {
		b = le.AppendUint64(b, field)
	}
	return appendFlags(b, p.SourceStaged)
}

// ParsePull decodes a pull. Its offset does not overflow when its length is added.
func ParsePull(b []byte) (Pull, error) {
	if len(b) < pullSize {
		return Pull{}, Violation("a pull of %d bytes", len(b))
	}
	off, n := le.Uint64(b[8:]), le.Uint64(b[16:])
	if n > math.MaxInt64 || off > math.MaxInt64-n {
		return Pull{}, Violation("a pull of %d bytes at offset %d", n, off)
	}
	return Pull{Extent{le.Uint64(b), int64(off), int64(n)}, le.Uint64(b[24:]), b[32]&1 != 0}, nil
}

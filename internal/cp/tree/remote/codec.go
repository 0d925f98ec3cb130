package remote

import (
	"encoding/binary"

	"github.com/ferry-xfer/ferry/internal/wire"
)

// A codec writes fields or reads them, so that a format is spelled out only once. After an error it reads
// nothing more.
type codec struct {
	reading bool
	data    []byte // what has been written, or is still to be read
	err     error
}

func (c *codec) require(condition bool, otherwise string) bool {
	if c.err == nil && !condition {
		c.err = wire.Violation("a message with %s", otherwise)
	}
	return c.err == nil
}

func number[N ~uint8 | ~uint32 | ~uint64 | ~int64](c *codec, n *N) {
	if !c.reading {
		c.data = binary.AppendUvarint(c.data, uint64(*n))
	} else if value, size := binary.Uvarint(c.data); c.require(size > 0 && uint64(N(value)) == value, "a bad number") {
		*n, c.data = N(value), c.data[size:]
	}
}

func (c *codec) flag(set *bool) {
	var bit uint8
	if *set {
		bit = 1
	}
	number(c, &bit)
	if c.reading {
		*set = bit != 0
	}
}

// length codes a count of things that take at least a byte each.
func (c *codec) length(n, limit int) int {
	count := uint64(n)
	number(c, &count)
	if c.reading && !c.require(count <= uint64(min(limit, len(c.data))), "a length past its limit") {
		return 0
	}
	return int(count)
}

func (c *codec) text(s *string, limit int) {
	if n := c.length(len(*s), limit); c.reading {
		*s, c.data = string(c.data[:n]), c.data[n:]
	} else {
		c.data = append(c.data, *s...)
	}
}

func sequence[T any](c *codec, items *[]T, limit int, code func(*codec, *T)) {
	if n := c.length(len(*items), limit); c.reading {
		*items = make([]T, n)
	}
	for i := range *items {
		code(c, &(*items)[i])
	}
}

package collective

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
)

type operation uint8

const (
	barrier operation = iota
	broadcast
	reduceToRoot
	allreduce
	gather
	scatter
	allgather
	reduceScatter
	allToAll
	split
	expose
	fence
)

var operationNames = [...]string{
	"barrier", "broadcast", "reduce", "allreduce", "gather", "scatter", "allgather", "reduce-scatter", "all-to-all",
	"split", "expose", "fence",
}

func (o operation) reduces() bool { return o == reduceToRoot || o == allreduce || o == reduceScatter }

func (o operation) hasRoot() bool {
	return o == broadcast || o == reduceToRoot || o == gather || o == scatter
}

// A signature is what a rank asked for. All of it but the balance must be the same on every rank.
type signature struct {
	operation operation
	typ       reduce.Type
	op        reduce.Op
	root      int
	size      int    // in bytes, of all parts together
	digest    uint64 // of uneven counts, or the id given to AllgatherRecords
	balance   uint64 // of an all-to-all: summed over the ranks, it must come to zero
}

// A signature's encoding is a message's header. Its first bytes are the outcome,
// the operation, the type and the op, and then the root and the size, in two
// bytes each. That is all of a compact header, which leaves room in a cache line
// for a small payload. In a full one that size is notCompact, and the size, the
// digest and the balance follow.
const (
	compactSize = 8
	balanceAt   = 24
	headerSize  = 32

	notCompact = math.MaxUint16
)

// encode returns the header, in the space of a blank message.
func (s *signature) encode(m message) message {
	word := uint64(agreed) | uint64(s.operation)<<8 | uint64(s.typ)<<16 | uint64(s.op)<<24 | uint64(s.root)<<32
	if s.size < notCompact && s.digest == 0 && s.operation != allToAll {
		binary.LittleEndian.PutUint64(m, word|uint64(s.size)<<48)
		return m[:compactSize]
	}
	binary.LittleEndian.PutUint64(m, word|notCompact<<48)
	binary.LittleEndian.PutUint64(m[8:], uint64(s.size))
	binary.LittleEndian.PutUint64(m[16:], s.digest)
	m.setBalance(s.balance)
	return m[:headerSize]
}

func (m message) isCompact() bool { return binary.LittleEndian.Uint16(m[6:]) != notCompact }

func (m message) headerSize() int {
	if m.isCompact() {
		return compactSize
	}
	return headerSize
}

func (m message) signature() signature {
	s := signature{
		operation: operation(m[1]), typ: reduce.Type(m[2]), op: reduce.Op(m[3]),
		root: int(binary.LittleEndian.Uint16(m[4:])), size: int(binary.LittleEndian.Uint16(m[6:])),
	}
	if !m.isCompact() {
		s.size, s.digest = int(binary.LittleEndian.Uint64(m[8:])), binary.LittleEndian.Uint64(m[16:])
	}
	return s
}

func sameSignature(a, b message) bool {
	return [compactSize]byte(a) == [compactSize]byte(b) && (a.isCompact() || bytes.Equal(a[:balanceAt], b[:balanceAt]))
}

// balance and setBalance need a full header.
func (m message) balance() uint64       { return binary.LittleEndian.Uint64(m[balanceAt:]) }
func (m message) setBalance(sum uint64) { binary.LittleEndian.PutUint64(m[balanceAt:], sum) }

func (s signature) String() string {
	if s.operation > fence || !s.typ.Valid() {
		return "an unknown operation"
	}
	text := operationNames[s.operation]
	switch {
	case s.operation == barrier:
		return text
	case s.operation == allToAll:
		return fmt.Sprintf("%s of %v", text, s.typ)
	case s.operation >= split:
		return fmt.Sprintf("%s (id %d, %d bytes)", text, s.digest, s.size)
	case s.operation.reduces():
		text += fmt.Sprintf(" (%v)", s.op)
	}
	text += fmt.Sprintf(" of %d %v", s.size/s.typ.Size(), s.typ)
	if s.digest != 0 {
		text += fmt.Sprintf(" in uneven parts (digest %x)", s.digest)
	}
	if s.operation.hasRoot() {
		text += fmt.Sprintf(" with root %d", s.root)
	}
	return text
}

func (s *signature) check(ranks int) error {
	if s.operation.reduces() && !s.op.Valid() {
		return errs.New(errs.ErrRange, "unknown op %d", int(s.op))
	}
	if s.root < 0 || s.root >= ranks {
		return errs.New(errs.ErrRange, "root %d is not one of %d ranks", s.root, ranks)
	}
	return checkElements(s.typ, s.size)
}

func checkElements(typ reduce.Type, size int) error {
	if !typ.Valid() {
		return errs.New(errs.ErrRange, "unknown type %d", int(typ))
	}
	if size%typ.Size() != 0 {
		return errs.New(errs.ErrRange, "%d bytes are not a whole number of %v", size, typ)
	}
	return nil
}

func checkLength(name string, b []byte, want int) error {
	if len(b) != want {
		return errs.New(errs.ErrRange, "%s has %d bytes, not %d", name, len(b), want)
	}
	return nil
}

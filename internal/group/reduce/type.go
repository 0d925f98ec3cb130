package reduce

import "fmt"

// A Type is the type of an array's elements.
type Type uint8

// The types. Float16 is IEEE 754's binary16, and BFloat16 is the upper half of a float32.
const (
	Int8 Type = iota + 1
	Int16
	Int32
	Int64
	Uint8
	Uint16
	Uint32
	Uint64
	Float16
	BFloat16
	Float32
	Float64
)

var types = [...]struct {
	name string
	size int
}{
	Int8: {"int8", 1}, Int16: {"int16", 2}, Int32: {"int32", 4}, Int64: {"int64", 8},
	Uint8: {"uint8", 1}, Uint16: {"uint16", 2}, Uint32: {"uint32", 4}, Uint64: {"uint64", 8},
	Float16: {"float16", 2}, BFloat16: {"bfloat16", 2}, Float32: {"float32", 4}, Float64: {"float64", 8},
}

// Valid reports whether t is one of the types.
func (t Type) Valid() bool { return Int8 <= t && t <= Float64 }

// Size returns the bytes in one element, or 0 if t is not valid.
func (t Type) Size() int {
	if !t.Valid() {
		return 0
	}
	return types[t].size
}

func (t Type) String() string {
	if !t.Valid() {
		return fmt.Sprintf("Type(%d)", uint8(t))
	}
	return types[t].name
}

// An Op makes one element out of two.
type Op uint8

// The operations.
const (
	Sum Op = iota + 1
	Product
	Min
	Max
)

var opNames = [...]string{Sum: "sum", Product: "product", Min: "min", Max: "max"}

// Valid reports whether op is one of the operations.
func (op Op) Valid() bool { return Sum <= op && op <= Max }

func (op Op) String() string {
	if !op.Valid() {
		return fmt.Sprintf("Op(%d)", uint8(op))
	}
	return opNames[op]
}

package groupbench

import (
	"maps"
	"reflect"
	"slices"

	"github.com/ferry-xfer/ferry/group"
)

// An elementType leads from a value of --type to generic code.
type elementType struct {
	size        int64
	newWorkload func(c *Config, g *group.Group, poolCount int) workload
}

var typesNamed = map[string]elementType{
	"int": native[int](), "int8": native[int8](), "int16": native[int16](), "int32": native[int32](), "int64": native[int64](),
	"uint": native[uint](), "uint8": native[uint8](), "uint16": native[uint16](), "uint32": native[uint32](), "uint64": native[uint64](),
	"uintptr": native[uintptr](), "float32": native[float32](), "float64": native[float64](),
	"float16":  converted(func(n int) group.Float16 { return group.ToFloat16(float32(n)) }),
	"bfloat16": converted(func(n int) group.BFloat16 { return group.ToBFloat16(float32(n)) }),
}

// TypeNames returns the values of --type.
func TypeNames() []string { return slices.Sorted(maps.Keys(typesNamed)) }

func native[T group.Number]() elementType { return converted(func(n int) T { return T(n) }) }

func converted[T group.Number](fromInt func(int) T) elementType {
	return elementType{int64(reflect.TypeFor[T]().Size()), func(c *Config, g *group.Group, poolCount int) workload {
		return &buffers[T]{config: c, group: g, fromInt: fromInt, pool: make([]T, poolCount)}
	}}
}

// readable returns the number that an element stands for.
func readable(element any) any {
	if half, ok := element.(interface{ Float32() float32 }); ok {
		return half.Float32()
	}
	return element
}

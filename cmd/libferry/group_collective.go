package main

// #include "exports.h"
import "C"

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/group"
)

var errInCollective = fmt.Errorf("ferry: %w: another collective of this group is under way", ferry.ErrActive)

// beginCollective claims the group before it returns. Otherwise a second call's task could overtake the first's.
func (m *member) beginCollective(out *C.ferry_task, run func(context.Context) error) error {
	nonNull(out, "task")
	if !m.inCollective.CompareAndSwap(false, true) {
		return errInCollective
	}
	return begin(out, func(ctx context.Context) (object, error) {
		defer m.inCollective.Store(false)
		return nil, run(ctx)
	})
}

// An elementType has the collectives for one type of element. Each checks its arguments, and returns the call.
type elementType interface {
	broadcast(g *group.Group, data unsafe.Pointer, count C.int64_t, root int) func(context.Context) error
	allgather(g *group.Group, dst, src unsafe.Pointer, dstCount, srcCount C.int64_t, counts []int) func(context.Context) error
	allreduce(g *group.Group, dst, src unsafe.Pointer, count C.int64_t, op group.Op) func(context.Context) error
}

var elementTypes = map[C.int32_t]elementType{
	C.FERRY_INT8: elements[int8]{}, C.FERRY_INT16: elements[int16]{}, C.FERRY_INT32: elements[int32]{}, C.FERRY_INT64: elements[int64]{},
	C.FERRY_UINT8: elements[uint8]{}, C.FERRY_UINT16: elements[uint16]{}, C.FERRY_UINT32: elements[uint32]{}, C.FERRY_UINT64: elements[uint64]{},
	C.FERRY_FLOAT16: elements[group.Float16]{}, C.FERRY_BFLOAT16: elements[group.BFloat16]{},
	C.FERRY_FLOAT32: elements[float32]{}, C.FERRY_FLOAT64: elements[float64]{},
}

var reductions = map[C.int32_t]group.Op{
	C.FERRY_SUM: group.Sum, C.FERRY_PRODUCT: group.Product, C.FERRY_MIN: group.Min, C.FERRY_MAX: group.Max,
}

// oneOf returns what a constant of the header stands for.
func oneOf[T any](table map[C.int32_t]T, constant C.int32_t, name string) T {
	value, ok := table[constant]
	if !ok {
		refuse(errInvalid, "there is no %s %d", name, constant)
	}
	return value
}

type elements[T group.Number] struct{}

func (elements[T]) broadcast(g *group.Group, data unsafe.Pointer, count C.int64_t, root int) func(context.Context) error {
	buf := array((*T)(data), count, "data")
	return func(ctx context.Context) error { return group.Broadcast(ctx, g, buf, root) }
}

func (elements[T]) allgather(g *group.Group, dst, src unsafe.Pointer, dstCount, srcCount C.int64_t, counts []int) func(context.Context) error {
	d, s := array((*T)(dst), dstCount, "dst"), array((*T)(src), srcCount, "src")
	return func(ctx context.Context) error { return group.Allgather(ctx, g, d, s, counts) }
}

func (elements[T]) allreduce(g *group.Group, dst, src unsafe.Pointer, count C.int64_t, op group.Op) func(context.Context) error {
	d, s := array((*T)(dst), count, "dst"), array((*T)(src), count, "src")
	return func(ctx context.Context) error { return group.Allreduce(ctx, g, d, s, op) }
}

//export ferry_group_barrier
func ferry_group_barrier(handle C.ferry_group, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		m := lookUp[*member](handle)
		return m.beginCollective(out, m.Barrier)
	})
}

//export ferry_group_broadcast
func ferry_group_broadcast(handle C.ferry_group, data unsafe.Pointer, count C.int64_t, kind, root C.int32_t, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		m := lookUp[*member](handle)
		return m.beginCollective(out, oneOf(elementTypes, kind, "type").broadcast(m.Group, data, count, int(root)))
	})
}

//export ferry_group_allgather
func ferry_group_allgather(handle C.ferry_group, dst unsafe.Pointer, capacity C.int64_t, src *C.const_void, count C.int64_t, kind C.int32_t, given *C.const_int64, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		m := lookUp[*member](handle)
		var counts []int
		if given != nil {
			for _, n := range array(given, C.int64_t(m.Size()), "counts") {
				counts = append(counts, int(n))
			}
		}
		return m.beginCollective(out, oneOf(elementTypes, kind, "type").allgather(m.Group, dst, unsafe.Pointer(src), capacity, count, counts))
	})
}

//export ferry_group_allreduce
func ferry_group_allreduce(handle C.ferry_group, dst unsafe.Pointer, src *C.const_void, count C.int64_t, kind, op C.int32_t, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		m := lookUp[*member](handle)
		return m.beginCollective(out, oneOf(elementTypes, kind, "type").allreduce(m.Group, dst, unsafe.Pointer(src), count, oneOf(reductions, op, "operation")))
	})
}

package main

// #include "exports.h"
import "C"

import (
	"slices"
	"unsafe"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/weights/shard"
	"github.com/ferry-xfer/ferry/weights"
)

// A report is the result of a task about weights.
type report struct {
	weights.Result
	entries []entry
}

// An entry is a published tensor, or else a subscriber, which has only a name and perhaps an error.
type entry struct {
	weights.Tensor
	err error
}

func (*report) typeName() string { return "report" }
func (*report) Close() error     { return nil }
func (*entry) typeName() string  { return "entry" }
func (*entry) Close() error      { return nil }

func reportOfTensors(tensors []weights.Tensor) *report {
	r := new(report)
	for _, tensor := range tensors {
		r.entries = append(r.entries, entry{Tensor: asInTorch(tensor)})
	}
	return r
}

// asInTorch leaves alone a tensor that PyTorch could not hold. It packs types of under a byte along the last dimension.
func asInTorch(t weights.Tensor) weights.Tensor {
	dtype := shard.DType(t.DType)
	if dtype.Torch() == "" {
		return t
	}
	if packed, last := int64(8/dtype.Bits()), len(t.Shape)-1; packed > 1 {
		if last < 0 || t.Shape[last]%packed != 0 {
			return t
		}
		t.Shape = append(slices.Clone(t.Shape[:last]), t.Shape[last]/packed)
	}
	t.DType = weights.DType(dtype.Torch())
	return t
}

func reportOfSubscribers(step int64, outcome weights.Report) *report {
	r := &report{Result: weights.Result{Step: step, PublisherBytes: outcome.PublisherBytes}}
	for _, name := range outcome.Updated {
		r.entries = append(r.entries, entry{Tensor: weights.Tensor{Name: name}})
	}
	for _, failure := range outcome.Failed {
		r.entries = append(r.entries, entry{weights.Tensor{Name: failure.Subscriber}, failure.Err})
	}
	return r
}

func (r *report) property(which C.int32_t) any {
	switch which {
	case C.FERRY_STEP:
		return r.Step
	case C.FERRY_MOVED:
		return r.Bytes
	case C.FERRY_FROM_PUBLISHER:
		return r.PublisherBytes
	case C.FERRY_ENTRIES:
		return int64(len(r.entries))
	case C.FERRY_FALLBACK:
		return errorText(r.Fallback)
	}
	return nil
}

func (e *entry) property(which C.int32_t) any {
	switch which {
	case C.FERRY_NAME:
		return e.Name
	case C.FERRY_DTYPE:
		return string(e.DType)
	case C.FERRY_CAUSE:
		return int64(statusOf(e.err))
	case C.FERRY_REASON:
		return errorText(e.err)
	}
	return nil
}

//export ferry_report_entry
func ferry_report_entry(handle C.ferry_report, index C.int64_t, out *C.ferry_entry) C.ferry_status {
	return call(func() error {
		entries := lookUp[*report](handle).entries
		nonNull(out, "entry")
		if index < 0 || int(index) >= len(entries) {
			refuse(ferry.ErrRange, "there is no entry %d among %d", index, len(entries))
		}
		return newHandle(out, &entries[index])
	})
}

//export ferry_entry_shape
func ferry_entry_shape(handle C.ferry_entry, first *C.int64_t, capacity C.int64_t, count *C.int64_t) C.ferry_status {
	return call(func() error {
		shape := lookUp[*entry](handle).Shape
		nonNull(count, "dimensions")
		copy(array((*int64)(unsafe.Pointer(first)), capacity, "shape"), shape)
		*count = C.int64_t(len(shape))
		return nil
	})
}

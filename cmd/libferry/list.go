package main

// #include "exports.h"
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/ferry-xfer/ferry"
)

type list struct{ ferry.List }

func (*list) typeName() string { return "list" }
func (*list) Close() error     { return nil }

// newListHandle reports a bad range at once. The Go API keeps the error in the list.
func newListHandle(out *C.ferry_list, l ferry.List) error {
	if err := l.Err(); err != nil {
		return fmt.Errorf("ferry: %w", err)
	}
	return newHandle(nonNull(out, "list"), &list{l})
}

//export ferry_list_strided
func ferry_list_strided(handle C.ferry_region, offset, size, stride, count C.int64_t, out *C.ferry_list) C.ferry_status {
	return call(func() error {
		return newListHandle(out, lookUp[*region](handle).Strided(int64(offset), int64(size), int64(stride), int(count)))
	})
}

//export ferry_list_blocks
func ferry_list_blocks(handle C.ferry_region, size C.int64_t, out *C.ferry_list) C.ferry_status {
	return call(func() error { return newListHandle(out, lookUp[*region](handle).Blocks(int64(size))) })
}

//export ferry_list_ranges
func ferry_list_ranges(handle C.ferry_region, first *C.const_range, count C.int64_t, out *C.ferry_list) C.ferry_status {
	return call(func() error {
		r, ranges := lookUp[*region](handle), array(first, count, "ranges")
		parts := []ferry.List{r.Strided(0, 0, 0, 0)} // so that even an empty list has its region
		for len(ranges) > 0 {
			stride, n := pattern(ranges)
			if n == 1 {
				parts = append(parts, r.Range(int64(ranges[0].offset), int64(ranges[0].size)))
			} else {
				parts = append(parts, r.Strided(int64(ranges[0].offset), int64(ranges[0].size), stride, n))
			}
			ranges = ranges[n:]
		}
		return newListHandle(out, ferry.Concat(parts...))
	})
}

// pattern returns how many of the first ranges have one size, and one stride that is not negative.
func pattern(ranges []C.const_range) (stride int64, count int) {
	for count = 1; count < len(ranges); count++ {
		last, next := ranges[count-1], ranges[count]
		step := int64(next.offset - last.offset)
		if next.size != last.size || last.offset < 0 || next.offset < last.offset || (count > 1 && step != stride) {
			break
		}
		stride = step
	}
	return stride, count
}

// An int is an int64_t, or this does not compile.
var _ [unsafe.Sizeof(int(0)) - 8]struct{}

//export ferry_list_pick
func ferry_list_pick(handle C.ferry_list, indices *C.const_int64, count C.int64_t, out *C.ferry_list) C.ferry_status {
	return call(func() error {
		return newListHandle(out, lookUp[*list](handle).Pick(array((*int)(unsafe.Pointer(indices)), count, "indices")))
	})
}

//export ferry_list_slice
func ferry_list_slice(handle C.ferry_list, start, end C.int64_t, out *C.ferry_list) C.ferry_status {
	return call(func() error { return newListHandle(out, lookUp[*list](handle).Slice(int(start), int(end))) })
}

//export ferry_list_concat
func ferry_list_concat(first *C.const_handle, count C.int64_t, out *C.ferry_list) C.ferry_status {
	return call(func() error {
		var parts []ferry.List
		for _, handle := range array(first, count, "lists") {
			parts = append(parts, lookUp[*list](handle).List)
		}
		return newListHandle(out, ferry.Concat(parts...))
	})
}

package main

// #include "exports.h"
import "C"

import (
	"context"
	"errors"
	"sync/atomic"
	"unsafe"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	regions "github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/store/cuda"
	"github.com/ferry-xfer/ferry/store/file"
	"github.com/ferry-xfer/ferry/store/gds"
)

type region struct {
	*ferry.Region
	store ferry.Store // or nil
}

func (*region) typeName() string { return "region" }

// attach closes the store if it fails.
func attach(a *agent, store ferry.Store) (*region, error) {
	r, err := a.Attach(store)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return &region{r, store}, nil
}

// storeOf returns the store of a region that must be of one kind.
func storeOf[T ferry.Store](handle C.ferry_region, kind string) T {
	store, ok := lookUp[*region](handle).store.(T)
	if !ok {
		refuse(errInvalid, "the region is not %s", kind)
	}
	return store
}

func isWritable(access C.uint32_t) bool {
	return flags(access, C.FERRY_READ|C.FERRY_WRITE)&C.FERRY_WRITE != 0
}

// setWritable is for a region that nobody else has yet. It cannot make a read-only one writable.
func (r *region) setWritable(writable bool) *region {
	r.inner().Writable = r.inner().Writable && writable
	return r
}

func (r *region) inner() *regions.Region { return hook.Follow(r.All()).Regions()[0] }

//export ferry_alloc
func ferry_alloc(handle C.ferry_agent, size C.int64_t, out *C.ferry_region) C.ferry_status {
	return call(func() error {
		nonNull(out, "region")
		r, err := lookUp[*agent](handle).Alloc(int64(size))
		if err != nil {
			return err
		}
		return newHandle(out, &region{Region: r})
	})
}

//export ferry_register
func ferry_register(handle C.ferry_agent, memory unsafe.Pointer, size C.int64_t, access C.uint32_t, out *C.ferry_region) C.ferry_status {
	return call(func() error {
		nonNull(out, "region")
		writable := isWritable(access)
		r, err := lookUp[*agent](handle).Register(bytesAt(memory, size, "memory"))
		if err != nil {
			return err
		}
		return newHandle(out, (&region{Region: r}).setWritable(writable))
	})
}

//export ferry_register_cuda
func ferry_register_cuda(handle C.ferry_agent, pointer C.uint64_t, size C.int64_t, access C.uint32_t, out *C.ferry_region) C.ferry_status {
	return call(func() error {
		nonNull(out, "region")
		a, writable := lookUp[*agent](handle), isWritable(access)
		memory, err := cuda.Wrap(uintptr(pointer), int64(size))
		if err != nil {
			return err
		}
		r, err := attach(a, memory)
		if err != nil {
			return err
		}
		return newHandle(out, r.setWritable(writable))
	})
}

// conditionsAt copies the caller's conditions.
func conditionsAt(first *C.const_condition, count C.int64_t) []regions.Condition {
	given := array(first, count, "conditions")
	conditions := make([]regions.Condition, len(given))
	for i, c := range given {
		word := nonNull(c.word, "the word of a condition")
		conditions[i] = regions.Condition{Word: (*atomic.Uint64)(unsafe.Pointer(word)), Value: uint64(c.value)}
	}
	return conditions
}

//export ferry_region_require
func ferry_region_require(handle C.ferry_region, first *C.const_condition, count C.int64_t) C.ferry_status {
	return call(func() error {
		r := lookUp[*region](handle)
		r.inner().Require(conditionsAt(first, count))
		return nil
	})
}

//export ferry_region_expose
func ferry_region_expose(handle C.ferry_region) C.ferry_status {
	return call(func() error { return lookUp[*region](handle).Expose() })
}

//export ferry_open_file
func ferry_open_file(handle C.ferry_agent, path *C.const_char, size C.int64_t, how C.uint32_t, out *C.ferry_region) C.ferry_status {
	return call(func() error { return runSync(nonNull(out, "region"), openFileWork(handle, path, size, how)) })
}

//export ferry_begin_open_file
func ferry_begin_open_file(handle C.ferry_agent, path *C.const_char, size C.int64_t, how C.uint32_t, out *C.ferry_task) C.ferry_status {
	return call(func() error { return begin(out, abandonable("open file", openFileWork(handle, path, size, how))) })
}

func openFileWork(handle C.ferry_agent, at *C.const_char, size C.int64_t, how C.uint32_t) work {
	flags(how, C.FERRY_READ|C.FERRY_WRITE|C.FERRY_CREATE|C.FERRY_DIRECT|C.FERRY_GDS)
	a, path := lookUp[*agent](handle), text(at, "path")
	return func(context.Context) (object, error) {
		f, err := file.Open(path, file.Options{
			Size: int64(size), Write: how&C.FERRY_WRITE != 0, Create: how&C.FERRY_CREATE != 0, Direct: how&C.FERRY_DIRECT != 0,
		})
		if err != nil {
			return nil, err
		}
		if how&C.FERRY_GDS != 0 {
			return attach(a, gds.New(f))
		}
		return attach(a, f)
	}
}

// A syncer is the store of a file.
type syncer interface {
	ferry.Store
	Sync() error
}

//export ferry_sync
func ferry_sync(handle C.ferry_region) C.ferry_status {
	return call(func() error { return storeOf[syncer](handle, "a file").Sync() })
}

//export ferry_begin_sync
func ferry_begin_sync(handle C.ferry_region, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		nonNull(out, "task")
		f := storeOf[syncer](handle, "a file")
		return begin(out, abandonable("sync file", func(context.Context) (object, error) { return nil, f.Sync() }))
	})
}

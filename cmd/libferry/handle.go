package main

// #include "exports.h"
import "C"

import "context"

// newHandle gives an object a handle, or else closes it.
func newHandle(out *C.ferry_handle, o object) error {
	handle, err := handles.add(o)
	if err != nil {
		_ = o.Close()
		return err
	}
	*out = C.ferry_handle(handle)
	return nil
}

// newHandles gives each object a handle, or none of them. They must need no closing.
func newHandles(out []C.ferry_handle, objects []object) error {
	for i, o := range objects {
		if err := newHandle(&out[i], o); err != nil {
			for _, handle := range out[:i] {
				handles.remove(uint64(handle))
			}
			return err
		}
	}
	return nil
}

// lookUpAny returns the object of a handle, or refuses it.
func lookUpAny(handle C.ferry_handle) object {
	o, err := handles.find(uint64(handle))
	if err != nil {
		panic(argumentError{err})
	}
	return o
}

// lookUp is lookUpAny for a handle that must be of one type.
func lookUp[T object](handle C.ferry_handle) T {
	o := lookUpAny(handle)
	wanted, ok := o.(T)
	if !ok {
		refuse(errBadHandle, "wanted the handle of type %s, and got one of type %s", wanted.typeName(), o.typeName())
	}
	return wanted
}

// lookUpAs is lookUpAny for a handle whose type must implement an interface.
func lookUpAs[T any](handle C.ferry_handle, ability string) T {
	o := lookUpAny(handle)
	wanted, ok := o.(T)
	if !ok {
		refuse(errBadHandle, "a handle of type %s cannot be %s", o.typeName(), ability)
	}
	return wanted
}

// closeHandle frees the handle last, so that no second caller can take it for closed too early.
func closeHandle(handle C.ferry_handle, o object) error {
	defer handles.remove(uint64(handle))
	defer cached(handle).Ready()
	return o.Close()
}

//export ferry_close
func ferry_close(handle C.ferry_handle) C.ferry_status {
	return call(func() error {
		if handle == 0 {
			return nil
		}
		return closeHandle(handle, lookUpAny(handle))
	})
}

//export ferry_begin_close
func ferry_begin_close(handle C.ferry_handle, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		o := lookUpAny(handle)
		end := o.Close
		if p, ok := o.(*peer); ok {
			end = p.Peer.Close
		}
		return begin(out, func(context.Context) (object, error) { return nil, end() })
	})
}

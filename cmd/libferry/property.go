package main

// #include "exports.h"
import "C"

import (
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
)

// A propertyGetter has properties: an int64 for each of its numbers, a string for each text, and nil for the rest.
type propertyGetter interface {
	property(which C.int32_t) any
}

func propertyOf[T any](handle C.ferry_handle, which C.int32_t, sort string) T {
	o := lookUpAny(handle)
	if d, ok := o.(propertyGetter); ok {
		if value, ok := d.property(which).(T); ok {
			return value
		}
	}
	refuse(errInvalid, "a handle of type %s has no %s %d", o.typeName(), sort, which)
	panic("not reached")
}

//export ferry_get_number
func ferry_get_number(handle C.ferry_handle, which C.int32_t, number *C.int64_t) C.ferry_status {
	return call(func() error {
		*nonNull(number, "number") = C.int64_t(propertyOf[int64](handle, which, "number"))
		return nil
	})
}

//export ferry_get_text
func ferry_get_text(handle C.ferry_handle, which C.int32_t, buffer *C.char, capacity C.int64_t, length *C.int64_t) C.ferry_status {
	return call(func() error {
		into, value := bytesAt(unsafe.Pointer(buffer), capacity, "buffer"), propertyOf[string](handle, which, "text")
		if len(into) > 0 {
			into[copy(into[:len(into)-1], value)] = 0
		}
		if length != nil {
			*length = C.int64_t(len(value))
		}
		return nil
	})
}

func (a *agent) property(which C.int32_t) any {
	switch which {
	case C.FERRY_NAME:
		return a.Name()
	case C.FERRY_LISTENING:
		return a.Addr()
	case C.FERRY_TICKET:
		return a.Ticket()
	}
	return nil
}

func (r *region) property(which C.int32_t) any {
	switch which {
	case C.FERRY_SIZE:
		return r.Size()
	case C.FERRY_ADDRESS:
		return int64(hostmem.Address(r.Bytes()))
	case C.FERRY_FALLBACK:
		if store, ok := r.store.(interface{ Fallback() error }); ok {
			return errorText(store.Fallback())
		}
		return ""
	}
	return nil
}

func (l *list) property(which C.int32_t) any {
	switch which {
	case C.FERRY_SIZE:
		return l.Size()
	case C.FERRY_PIECES:
		return int64(l.Len())
	}
	return nil
}

func (s *share) property(which C.int32_t) any {
	switch which {
	case C.FERRY_NAME:
		return s.Name()
	case C.FERRY_FALLBACK:
		return errorText(s.Fallback())
	}
	return nil
}

func (p *peer) property(which C.int32_t) any {
	switch which {
	case C.FERRY_IDENTITY:
		return int64(uintptr(unsafe.Pointer(p.Peer)))
	case C.FERRY_ENCRYPTED:
		if p.Encrypted() {
			return int64(1)
		}
		return int64(0)
	case C.FERRY_NAME:
		return p.Name()
	case C.FERRY_PATH:
		return p.Path()
	case C.FERRY_FALLBACK:
		return errorText(p.Fallback())
	}
	return nil
}

func (r *request) property(which C.int32_t) any {
	switch which {
	case C.FERRY_MOVED:
		return r.Stats().Bytes
	case C.FERRY_ELAPSED:
		return int64(r.Stats().Duration)
	case C.FERRY_PATH:
		return r.Stats().Path
	case C.FERRY_FALLBACK:
		return errorText(r.Fallback())
	}
	return nil
}

func (m *message) property(which C.int32_t) any {
	switch which {
	case C.FERRY_KIND:
		return int64(m.Kind)
	case C.FERRY_MISSED:
		return int64(m.Missed)
	case C.FERRY_CAUSE:
		return int64(statusOf(m.Err))
	case C.FERRY_NAME:
		return m.Share
	case C.FERRY_DATA:
		return unsafe.String(unsafe.SliceData(m.Notify), len(m.Notify))
	case C.FERRY_REASON:
		return errorText(m.Err)
	}
	return nil
}

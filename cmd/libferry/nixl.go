package main

// #include "exports.h"
import "C"

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"strings"
	"unsafe"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/compat/nixl"
	regions "github.com/ferry-xfer/ferry/internal/mem/region"
)

// This file is what the Python package nixl calls, beside nixl_transfer.go.

type nixlAgent struct{ *nixl.Agent }

func (*nixlAgent) typeName() string { return "NIXL agent" }

// rowsAt returns the caller's own memory, which must not be kept.
func rowsAt(first *C.const_nixl_row, count C.int64_t) []addr.Row {
	return array((*addr.Row)(unsafe.Pointer(first)), count, "rows")
}

func textsAt(first *C.const_text, count C.int64_t, name string) []string {
	given := array(first, count, name)
	texts := make([]string, len(given))
	for i, pointer := range given {
		texts[i] = text(pointer, name)
	}
	return texts
}

func messageOf(data []byte) *message { return &message{ferry.Event{Notify: data}} }

//export ferry_nixl_new
func ferry_nixl_new(name, backend *C.const_char, networked, listenPort C.int32_t, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		refreshEnvironment()
		options := nixl.Options{
			Name: text(name, "name"), Backend: text(backend, "backend"), Networked: networked != 0, ListenPort: int(listenPort),
			Getenv: getenv, Log: sharedLog,
		}
		return begin(out, abandonable("start agent", func(context.Context) (object, error) {
			a, err := nixl.New(options)
			if err != nil {
				return nil, err
			}
			return &nixlAgent{a}, nil
		}))
	})
}

//export ferry_nixl_defaults
func ferry_nixl_defaults(backend *C.const_char, out *C.ferry_message) C.ferry_status {
	return call(func() error {
		nonNull(out, "defaults")
		refreshEnvironment()
		defaults, ignored := nixl.BackendDefaults(text(backend, "backend"), getenv)
		encoded, err := json.Marshal([]any{defaults, ignored})
		if err != nil {
			return err
		}
		return newHandle(out, messageOf(encoded))
	})
}

//export ferry_nixl_listen
func ferry_nixl_listen(handle C.ferry_nixl, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		a := lookUp[*nixlAgent](handle)
		return begin(out, abandonable("listen", func(context.Context) (object, error) { return nil, a.Listen() }))
	})
}

//export ferry_nixl_use_bucket
func ferry_nixl_use_bucket(handle C.ferry_nixl, first *C.const_text, count C.int64_t) C.ferry_status {
	return call(func() error {
		params := make(map[string]string)
		for _, assignment := range textsAt(first, count, "params") {
			name, value, _ := strings.Cut(assignment, "=")
			params[name] = value
		}
		refreshEnvironment()
		return lookUp[*nixlAgent](handle).UseBucket(params)
	})
}

//export ferry_nixl_object_sizes
func ferry_nixl_object_sizes(handle C.ferry_nixl, first *C.const_text, count C.int64_t, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		a, keys := lookUp[*nixlAgent](handle), textsAt(first, count, "keys")
		return begin(out, func(ctx context.Context) (object, error) {
			sizes, err := a.ObjectSizes(ctx, keys)
			if err != nil {
				return nil, err
			}
			packed, err := binary.Append(nil, binary.NativeEndian, sizes)
			return messageOf(packed), err
		})
	})
}

//export ferry_nixl_register
func ferry_nixl_register(handle C.ferry_nixl, kind C.int32_t, rows *C.const_nixl_row, count C.int64_t, texts *C.const_text,
	conditions *C.const_condition, backends C.int32_t,
) C.ferry_status {
	return call(func() error {
		r := addr.Registration{Kind: addr.Kind(kind), Rows: rowsAt(rows, count), Backends: addr.Backends(backends)}
		if texts != nil {
			r.Texts = textsAt(texts, count, "texts")
		}
		if conditions != nil {
			r.Conditions = make([][]regions.Condition, len(r.Rows))
			for i, ofRow := range array((*[3]C.const_condition)(unsafe.Pointer(conditions)), count, "conditions") {
				if ofRow[0].word != nil {
					r.Conditions[i] = conditionsAt(&ofRow[0], C.int64_t(len(ofRow)))
				}
			}
		}
		return lookUp[*nixlAgent](handle).Register(r)
	})
}

//export ferry_nixl_deregister
func ferry_nixl_deregister(handle C.ferry_nixl, kind C.int32_t, rows *C.const_nixl_row, count C.int64_t, backends C.int32_t, out *C.uint8_t) C.ferry_status {
	return call(func() error {
		gone, err := lookUp[*nixlAgent](handle).Deregister(addr.Kind(kind), rowsAt(rows, count), addr.Backends(backends))
		if out != nil {
			copy(array((*bool)(unsafe.Pointer(out)), count, "gone"), gone)
		}
		return err
	})
}

//export ferry_nixl_metadata
func ferry_nixl_metadata(handle C.ferry_nixl, kind C.int32_t, rows *C.const_nixl_row, count C.int64_t, out *C.ferry_message) C.ferry_status {
	return call(func() error {
		nonNull(out, "metadata")
		a := lookUp[*nixlAgent](handle)
		if count == -1 {
			return newHandle(out, messageOf(a.Metadata()))
		}
		blob, err := a.PartialMetadata(addr.Kind(kind), rowsAt(rows, count))
		if err != nil {
			return err
		}
		return newHandle(out, messageOf(blob))
	})
}

//export ferry_nixl_add_remote
func ferry_nixl_add_remote(handle C.ferry_nixl, first *C.const_void, length C.int64_t, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		a, blob := lookUp[*nixlAgent](handle), bytes.Clone(bytesAt(unsafe.Pointer(first), length, "metadata"))
		return begin(out, func(ctx context.Context) (object, error) {
			name, err := a.AddRemote(ctx, blob)
			return messageOf([]byte(name)), err
		})
	})
}

//export ferry_nixl_remove_remote
func ferry_nixl_remove_remote(handle C.ferry_nixl, name *C.const_char) C.ferry_status {
	return call(func() error { return lookUp[*nixlAgent](handle).RemoveRemote(text(name, "name")) })
}

//export ferry_nixl_check
func ferry_nixl_check(handle C.ferry_nixl, name *C.const_char, kind C.int32_t, rows *C.const_nixl_row, count C.int64_t) C.ferry_status {
	return call(func() error {
		return lookUp[*nixlAgent](handle).Check(text(name, "name"), addr.Kind(kind), rowsAt(rows, count))
	})
}

//export ferry_nixl_list
func ferry_nixl_list(handle C.ferry_nixl, owner *C.const_char, kind C.int32_t, rows *C.const_nixl_row, count C.int64_t, out *C.ferry_list) C.ferry_status {
	return call(func() error {
		l, err := lookUp[*nixlAgent](handle).List(text(owner, "owner"), addr.Kind(kind), rowsAt(rows, count))
		if err != nil {
			return err
		}
		return newListHandle(out, l)
	})
}

//export ferry_nixl_strided_list
func ferry_nixl_strided_list(handle C.ferry_nixl, owner *C.const_char, kind C.int32_t, first *C.const_nixl_strided_row, count C.int64_t, out *C.ferry_list) C.ferry_status {
	return call(func() error {
		rows := array((*addr.StridedRow)(unsafe.Pointer(first)), count, "rows")
		l, err := lookUp[*nixlAgent](handle).StridedList(text(owner, "owner"), addr.Kind(kind), rows)
		if err != nil {
			return err
		}
		return newListHandle(out, l)
	})
}

//export ferry_nixl_notify
func ferry_nixl_notify(handle C.ferry_nixl, name *C.const_char, data *C.const_void, length, timeout C.int64_t) C.ferry_status {
	return call(func() error {
		ctx, stop := timeoutContext(timeout)
		defer stop()
		err := lookUp[*nixlAgent](handle).Notify(ctx, text(name, "name"), bytesAt(unsafe.Pointer(data), length, "data"))
		if err != nil && errors.Is(err, ctx.Err()) {
			return errPending
		}
		return err
	})
}

//export ferry_nixl_notifications
func ferry_nixl_notifications(handle C.ferry_nixl, out *unsafe.Pointer, length *C.int64_t) C.ferry_status {
	return call(func() error {
		nonNull(out, "notifications")
		nonNull(length, "length")
		a := lookUp[*nixlAgent](handle)
		var packed []byte
		for _, notification := range a.Notifications() {
			packed = binary.NativeEndian.AppendUint32(packed, uint32(len(notification.From)))
			packed = binary.NativeEndian.AppendUint32(packed, uint32(len(notification.Data)))
			packed = append(append(packed, notification.From...), notification.Data...)
		}
		a.WatchNotifications(cached(handle))
		if packed == nil {
			return errPending
		}
		*out, *length = C.CBytes(packed), C.int64_t(len(packed))
		return nil
	})
}

//export ferry_nixl_send
func ferry_nixl_send(handle C.ferry_nixl, address, label *C.const_char, blob *C.const_void, length C.int64_t) C.ferry_status {
	return call(func() error {
		return lookUp[*nixlAgent](handle).Send(text(address, "address"), text(label, "label"), bytesAt(unsafe.Pointer(blob), length, "metadata"))
	})
}

//export ferry_nixl_fetch
func ferry_nixl_fetch(handle C.ferry_nixl, name, address, label *C.const_char) C.ferry_status {
	return call(func() error {
		return lookUp[*nixlAgent](handle).Fetch(text(name, "name"), text(address, "address"), text(label, "label"))
	})
}

//export ferry_nixl_withdraw
func ferry_nixl_withdraw(handle C.ferry_nixl, address *C.const_char) C.ferry_status {
	return call(func() error { return lookUp[*nixlAgent](handle).Withdraw(text(address, "address")) })
}

package main

// #include "exports.h"
import "C"

import (
	"encoding/binary"
	"errors"
	"strings"
	"unsafe"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/dropin"
	"github.com/ferry-xfer/ferry/internal/hook"
)

// This file is what the Python package nixl calls, beside the usual functions of lists and requests.

type nixl struct{ *dropin.Agent }

func (*nixl) noun() string { return "NIXL agent" }

// rowsAt returns the caller's own memory, which must not be kept.
func rowsAt(first *C.const_nixl_row, count C.int64_t) []dropin.Row {
	return array((*dropin.Row)(unsafe.Pointer(first)), count, "rows")
}

func textsAt(first *C.const_text, count C.int64_t, name string) []string {
	given := array(first, count, name)
	texts := make([]string, len(given))
	for i, pointer := range given {
		texts[i] = text(pointer, name)
	}
	return texts
}

func issueBytes(out *C.ferry_message, data []byte) error {
	return issue(out, &message{ferry.Event{Notify: data}})
}

//export ferry_nixl_new
func ferry_nixl_new(name, backend *C.const_char, listenPort C.int32_t, out *C.ferry_nixl) C.ferry_status {
	return call(func() error {
		needed(out, "agent")
		refreshEnvironment()
		a, err := dropin.New(dropin.Options{
			Name: text(name, "name"), Backend: text(backend, "backend"), ListenPort: int(listenPort), Getenv: getenv, Log: theLog,
		})
		if err != nil {
			return err
		}
		return issue(out, &nixl{a})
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
		return lookUp[*nixl](handle).UseBucket(params)
	})
}

//export ferry_nixl_object_sizes
func ferry_nixl_object_sizes(handle C.ferry_nixl, keys *C.const_text, count C.int64_t, out *C.int64_t) C.ferry_status {
	return call(func() error {
		room := array((*int64)(unsafe.Pointer(out)), count, "sizes")
		sizes, err := lookUp[*nixl](handle).ObjectSizes(textsAt(keys, count, "keys"))
		if err == nil {
			copy(room, sizes)
		}
		return err
	})
}

//export ferry_nixl_register
func ferry_nixl_register(handle C.ferry_nixl, kind C.int32_t, rows *C.const_nixl_row, count C.int64_t, texts *C.const_text, shared C.int32_t) C.ferry_status {
	return call(func() error {
		var infos []string
		if texts != nil {
			infos = textsAt(texts, count, "texts")
		}
		return lookUp[*nixl](handle).Register(dropin.Kind(kind), rowsAt(rows, count), infos, shared != 0)
	})
}

//export ferry_nixl_deregister
func ferry_nixl_deregister(handle C.ferry_nixl, kind C.int32_t, rows *C.const_nixl_row, count C.int64_t) C.ferry_status {
	return call(func() error { return lookUp[*nixl](handle).Deregister(dropin.Kind(kind), rowsAt(rows, count)) })
}

//export ferry_nixl_metadata
func ferry_nixl_metadata(handle C.ferry_nixl, kind C.int32_t, rows *C.const_nixl_row, count C.int64_t, out *C.ferry_message) C.ferry_status {
	return call(func() error {
		needed(out, "metadata")
		a := lookUp[*nixl](handle)
		if count == -1 {
			return issueBytes(out, a.Metadata())
		}
		blob, err := a.PartialMetadata(dropin.Kind(kind), rowsAt(rows, count))
		if err != nil {
			return err
		}
		return issueBytes(out, blob)
	})
}

//export ferry_nixl_add_remote
func ferry_nixl_add_remote(handle C.ferry_nixl, blob *C.const_void, length C.int64_t, out *C.ferry_message) C.ferry_status {
	return call(func() error {
		needed(out, "name")
		name, err := lookUp[*nixl](handle).AddRemote(bytesAt(unsafe.Pointer(blob), length, "metadata"))
		if err != nil {
			return err
		}
		return issueBytes(out, []byte(name))
	})
}

//export ferry_nixl_remove_remote
func ferry_nixl_remove_remote(handle C.ferry_nixl, name *C.const_char) C.ferry_status {
	return call(func() error { return lookUp[*nixl](handle).RemoveRemote(text(name, "name")) })
}

//export ferry_nixl_check
func ferry_nixl_check(handle C.ferry_nixl, name *C.const_char, kind C.int32_t, rows *C.const_nixl_row, count C.int64_t) C.ferry_status {
	return call(func() error {
		return lookUp[*nixl](handle).Check(text(name, "name"), dropin.Kind(kind), rowsAt(rows, count))
	})
}

//export ferry_nixl_list
func ferry_nixl_list(handle C.ferry_nixl, owner *C.const_char, kind C.int32_t, rows *C.const_nixl_row, count C.int64_t, out *C.ferry_list) C.ferry_status {
	return call(func() error {
		l, err := lookUp[*nixl](handle).List(text(owner, "owner"), dropin.Kind(kind), rowsAt(rows, count))
		if err != nil {
			return err
		}
		return issueList(out, l)
	})
}

//export ferry_nixl_strided_list
func ferry_nixl_strided_list(handle C.ferry_nixl, owner *C.const_char, kind C.int32_t, first *C.const_nixl_strided_row, count C.int64_t, out *C.ferry_list) C.ferry_status {
	return call(func() error {
		rows := array((*dropin.StridedRow)(unsafe.Pointer(first)), count, "rows")
		l, err := lookUp[*nixl](handle).StridedList(text(owner, "owner"), dropin.Kind(kind), rows)
		if err != nil {
			return err
		}
		return issueList(out, l)
	})
}

//export ferry_nixl_prepare
func ferry_nixl_prepare(handle C.ferry_nixl, dst C.ferry_list, dstIndices *C.const_int64, src C.ferry_list, srcIndices *C.const_int64,
	count C.int64_t, size *C.int64_t, out *C.ferry_request,
) C.ferry_status {
	pick := func(from C.ferry_list, indices *C.const_int64) ferry.List {
		if indices == nil {
			return lookUp[*list](from).List
		}
		return lookUp[*list](from).Pick(array((*int)(unsafe.Pointer(indices)), count, "indices"))
	}
	return call(func() error {
		needed(size, "size")
		needed(out, "request")
		to := pick(dst, dstIndices)
		r, err := lookUp[*nixl](handle).Prepare(to, pick(src, srcIndices))
		if err == nil {
			err = issue(out, &request{Request: r})
		}
		if err == nil {
			*size = C.int64_t(to.Size())
		}
		return err
	})
}

//export ferry_nixl_wait
func ferry_nixl_wait(handle C.ferry_request, timeout C.int64_t) C.ferry_status {
	return call(func() error {
		r := lookUp[*request](handle)
		err := r.wait(timeout)
		if errors.Is(err, ferry.ErrRevoked) && hook.Follow(r.Request).MayStillLand() {
			return errPending
		}
		return err
	})
}

//export ferry_nixl_notify
func ferry_nixl_notify(handle C.ferry_nixl, name *C.const_char, data *C.const_void, length C.int64_t) C.ferry_status {
	return call(func() error {
		return lookUp[*nixl](handle).Notify(text(name, "name"), bytesAt(unsafe.Pointer(data), length, "data"))
	})
}

//export ferry_nixl_notifications
func ferry_nixl_notifications(handle C.ferry_nixl, out *C.ferry_message) C.ferry_status {
	return call(func() error {
		needed(out, "notifications")
		var packed []byte
		for _, note := range lookUp[*nixl](handle).Notes() {
			packed = binary.NativeEndian.AppendUint32(packed, uint32(len(note.From)))
			packed = binary.NativeEndian.AppendUint32(packed, uint32(len(note.Data)))
			packed = append(append(packed, note.From...), note.Data...)
		}
		if packed == nil {
			*out = 0
			return nil
		}
		return issueBytes(out, packed)
	})
}

//export ferry_nixl_send
func ferry_nixl_send(handle C.ferry_nixl, address, label *C.const_char, blob *C.const_void, length C.int64_t) C.ferry_status {
	return call(func() error {
		return lookUp[*nixl](handle).Send(text(address, "address"), text(label, "label"), bytesAt(unsafe.Pointer(blob), length, "metadata"))
	})
}

//export ferry_nixl_fetch
func ferry_nixl_fetch(handle C.ferry_nixl, name, address, label *C.const_char) C.ferry_status {
	return call(func() error {
		return lookUp[*nixl](handle).Fetch(text(name, "name"), text(address, "address"), text(label, "label"))
	})
}

//export ferry_nixl_withdraw
func ferry_nixl_withdraw(handle C.ferry_nixl, address *C.const_char) C.ferry_status {
	return call(func() error { return lookUp[*nixl](handle).Withdraw(text(address, "address")) })
}

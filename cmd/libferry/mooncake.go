package main

// #include "exports.h"
import "C"

import (
	"cmp"
	"context"
	"encoding/binary"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/compat/mooncake"
)

// This file is what the Python package mooncake calls.

type mooncakeEngine struct{ *mooncake.Engine }

func (mooncakeEngine) typeName() string { return "Mooncake engine" }

type mooncakeTransfer struct{ *mooncake.Transfer }

func (mooncakeTransfer) typeName() string { return "Mooncake transfer" }

func (t mooncakeTransfer) wait(timeout C.int64_t) error {
	if err := await(t.Done(), timeout); err != nil {
		return err
	}
	return t.Err()
}

//export ferry_mooncake_new
func ferry_mooncake_new(host, devices *C.const_char, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		refreshEnvironment()
		options := mooncake.Options{Host: text(host, "host"), Devices: text(devices, "devices"), Getenv: getenv, Log: sharedLog}
		return begin(out, abandonable("start engine", func(context.Context) (object, error) {
			e, err := mooncake.New(options)
			return mooncakeEngine{e}, err
		}))
	})
}

//export ferry_mooncake_port
func ferry_mooncake_port(handle C.ferry_mooncake, out *C.int32_t) C.ferry_status {
	return call(func() error {
		nonNull(out, "port")
		*out = C.int32_t(lookUp[mooncakeEngine](handle).Port())
		return nil
	})
}

//export ferry_mooncake_register
func ferry_mooncake_register(handle C.ferry_mooncake, rows *C.const_nixl_row, count C.int64_t) C.ferry_status {
	return call(func() error { return lookUp[mooncakeEngine](handle).Register(rowsAt(rows, count)) })
}

//export ferry_mooncake_unregister
func ferry_mooncake_unregister(handle C.ferry_mooncake, rows *C.const_nixl_row, count C.int64_t) C.ferry_status {
	return call(func() error {
		var addresses []uint64
		for _, row := range rowsAt(rows, count) {
			addresses = append(addresses, row.Addr)
		}
		return lookUp[mooncakeEngine](handle).Unregister(addresses)
	})
}

//export ferry_mooncake_probe
func ferry_mooncake_probe(handle C.ferry_mooncake, target *C.const_char, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		e, name := lookUp[mooncakeEngine](handle), text(target, "target")
		return begin(out, func(ctx context.Context) (object, error) {
			first, err := e.Probe(ctx, name)
			return messageOf(binary.NativeEndian.AppendUint64(nil, first)), err
		})
	})
}

//export ferry_mooncake_submit
func ferry_mooncake_submit(handle C.ferry_mooncake, target *C.const_char, write C.int32_t, local, remote *C.const_nixl_row, count C.int64_t,
	notification *C.const_void, length C.int64_t, out *C.ferry_mooncake_transfer,
) C.ferry_status {
	return call(func() error {
		nonNull(out, "transfer")
		batch := mooncake.Batch{Target: text(target, "target"), Write: write != 0, Local: rowsAt(local, count), Remote: rowsAt(remote, count)}
		if notification != nil {
			batch.Notification = bytesAt(unsafe.Pointer(notification), length, "notification")
		}
		t, err := lookUp[mooncakeEngine](handle).Submit(batch)
		if err != nil {
			return err
		}
		return newHandle(out, mooncakeTransfer{t})
	})
}

//export ferry_mooncake_await_start
func ferry_mooncake_await_start(handle C.ferry_mooncake_transfer, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		t := lookUp[mooncakeTransfer](handle)
		return begin(out, func(ctx context.Context) (object, error) { return nil, t.AwaitStart(ctx) })
	})
}

//export ferry_mooncake_notification
func ferry_mooncake_notification(handle C.ferry_mooncake, out *C.ferry_message) C.ferry_status {
	return call(func() error {
		nonNull(out, "notification")
		data, ok := lookUp[mooncakeEngine](handle).NextNotification()
		if !ok {
			return errPending
		}
		return newHandle(out, messageOf(data))
	})
}

//export ferry_mooncake_move
func ferry_mooncake_move(to, from C.uint64_t, length C.int64_t) C.ferry_status {
	return call(func() error {
		dst, badDst := hostmem.At(uintptr(to), int(length))
		src, badSrc := hostmem.At(uintptr(from), int(length))
		if err := cmp.Or(badDst, badSrc); err != nil {
			return err
		}
		return memcopy.Catch(func() { copy(dst, src) })
	})
}

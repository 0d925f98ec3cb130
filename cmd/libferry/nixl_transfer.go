package main

// #include "exports.h"
import "C"

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/compat/nixl"
)

type nixlTransfer struct{ *nixl.Transfer }

func (nixlTransfer) typeName() string { return "NIXL transfer" }

func (t nixlTransfer) property(which C.int32_t) any {
	if which == C.FERRY_SIZE {
		return t.Size()
	}
	return nil
}

func (a *nixlAgent) newTransfer(local, remote ferry.List, how C.uint32_t, message []byte, out *C.ferry_nixl_transfer) error {
	nonNull(out, "transfer")
	t, err := a.NewTransfer(local, remote, nixl.TransferOptions{
		Write: how&C.FERRY_NIXL_WRITE != 0, ToSelf: how&C.FERRY_NIXL_TO_SELF != 0, Storage: how&C.FERRY_NIXL_STORAGE != 0, Message: message,
	})
	if err == nil {
		err = newHandle(out, nixlTransfer{t})
	}
	if err == nil {
		cached(*out).notPosted()
	}
	return err
}

// pick spares the copy if the indices are all of the list's in order, as they are for a list made for one transfer.
func pick(handle C.ferry_list, first *C.const_int64, count C.int64_t) ferry.List {
	from, indices := lookUp[*list](handle).List, array((*int)(unsafe.Pointer(first)), count, "indices")
	whole := len(indices) == from.Len()
	for i := 0; whole && i < len(indices); i++ {
		whole = indices[i] == i
	}
	if whole {
		return from
	}
	return from.Pick(indices)
}

//export ferry_nixl_pick_transfer
func ferry_nixl_pick_transfer(handle C.ferry_nixl, how C.uint32_t, local C.ferry_list, localIndices *C.const_int64, remote C.ferry_list,
	remoteIndices *C.const_int64, count C.int64_t, message *C.const_void, length C.int64_t, out *C.ferry_nixl_transfer,
) C.ferry_status {
	return call(func() error {
		a, notification := lookUp[*nixlAgent](handle), bytesAt(unsafe.Pointer(message), length, "message")
		return a.newTransfer(pick(local, localIndices, count), pick(remote, remoteIndices, count), how, notification, out)
	})
}

//export ferry_nixl_resolve_transfer
func ferry_nixl_resolve_transfer(handle C.ferry_nixl, how C.uint32_t, localKind C.int32_t, localRows *C.const_nixl_row, owner *C.const_char,
	remoteKind C.int32_t, remoteRows *C.const_nixl_row, count C.int64_t, message *C.const_void, length C.int64_t, out *C.ferry_nixl_transfer,
) C.ferry_status {
	return call(func() error {
		a := lookUp[*nixlAgent](handle)
		local, err := a.List("", addr.Kind(localKind), rowsAt(localRows, count))
		if err != nil {
			return err
		}
		remote, err := a.List(text(owner, "owner"), addr.Kind(remoteKind), rowsAt(remoteRows, count))
		if err != nil {
			return err
		}
		return a.newTransfer(local, remote, how, bytesAt(unsafe.Pointer(message), length, "message"), out)
	})
}

func pendingUnless(done bool, err error) error {
	if !done && err == nil {
		return errPending
	}
	return err
}

//export ferry_nixl_post
func ferry_nixl_post(handle C.ferry_nixl_transfer, message *C.const_void, length C.int64_t) C.ferry_status {
	return call(func() error {
		return pendingUnless(lookUp[nixlTransfer](handle).Post(bytesAt(unsafe.Pointer(message), length, "message"), cached(handle)))
	})
}

//export ferry_nixl_poll
func ferry_nixl_poll(handle C.ferry_nixl_transfer, spinning C.int32_t) C.ferry_status {
	return call(func() error { return pendingUnless(lookUp[nixlTransfer](handle).Poll(spinning != 0, cached(handle))) })
}

// clockOrigin is what CLOCK_MONOTONIC was when [clock.Now] was zero.
var clockOrigin = func() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // which every system has
	return time.Duration(now.Nano()) - clock.Now()
}()

//export ferry_nixl_get_telemetry
func ferry_nixl_get_telemetry(handle C.ferry_nixl_transfer, out *C.ferry_nixl_telemetry) C.ferry_status {
	return call(func() error {
		nonNull(out, "telemetry")
		t, err := lookUp[nixlTransfer](handle).Telemetry()
		if err == nil {
			*out = C.ferry_nixl_telemetry{
				began: C.int64_t(clockOrigin + t.Began), post_took: C.int64_t(t.PostTook), took: C.int64_t(t.Took),
				bytes: C.int64_t(t.Bytes), pairs: C.int64_t(t.Pairs),
			}
		}
		return err
	})
}

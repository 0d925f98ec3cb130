package main

// #include "exports.h"
import "C"

import (
	"context"
	"time"

	"github.com/ferry-xfer/ferry/kernel"
)

type ring struct{ *kernel.Ring }

func (*ring) typeName() string { return "ring" }

func (r *ring) property(which C.int32_t) any {
	if which == C.FERRY_ADDRESS {
		return int64(r.Pointer())
	}
	return nil
}

// An openedSignal carries a task's result.
type openedSignal struct{ handle kernel.Handle }

func (*openedSignal) typeName() string { return "signal" }
func (*openedSignal) Close() error     { return nil }

func (s *openedSignal) property(which C.int32_t) any {
	if which == C.FERRY_KERNEL_HANDLE {
		return int64(s.handle)
	}
	return nil
}

// giveKernelHandle checks out before it calls add.
func giveKernelHandle(out *C.ferry_kernel_handle, add func() (kernel.Handle, error)) error {
	nonNull(out, "handle")
	handle, err := add()
	if err == nil {
		*out = C.ferry_kernel_handle(handle)
	}
	return err
}

//export ferry_ring_new
func ferry_ring_new(handle C.ferry_agent, given *C.const_ring_options, out *C.ferry_ring) C.ferry_status {
	return call(func() error {
		nonNull(out, "ring")
		opts := options(given)
		r, err := kernel.NewRing(lookUp[*agent](handle).Agent, kernel.Options{Device: int(opts.device), Slots: int(opts.slots), Spin: time.Duration(opts.spin)})
		if err != nil {
			return err
		}
		return newHandle(out, &ring{r})
	})
}

//export ferry_ring_add_region
func ferry_ring_add_region(handle C.ferry_ring, added C.ferry_region, out *C.ferry_kernel_handle) C.ferry_status {
	return call(func() error {
		return giveKernelHandle(out, func() (kernel.Handle, error) { return lookUp[*ring](handle).AddRegion(lookUp[*region](added).Region) })
	})
}

//export ferry_ring_add_request
func ferry_ring_add_request(handle C.ferry_ring, added C.ferry_request, given *C.const_copy_options, out *C.ferry_kernel_handle) C.ferry_status {
	return call(func() error {
		if options(given).after_kind != 0 {
			refuse(errInvalid, "a request that a kernel starts cannot wait for a stream or an event")
		}
		return giveKernelHandle(out, func() (kernel.Handle, error) {
			return lookUp[*ring](handle).AddRequest(lookUp[*request](added).Request, copyOptions(given).Notify)
		})
	})
}

//export ferry_ring_remove
func ferry_ring_remove(handle C.ferry_ring, removed C.uint32_t) C.ferry_status {
	return call(func() error { return lookUp[*ring](handle).Remove(kernel.Handle(removed)) })
}

//export ferry_ring_new_signal
func ferry_ring_new_signal(handle C.ferry_ring, name *C.const_char, from C.ferry_peer, out *C.ferry_kernel_handle) C.ferry_status {
	return call(func() error {
		return giveKernelHandle(out, func() (kernel.Handle, error) {
			return lookUp[*ring](handle).NewSignal(text(name, "name"), lookUp[*peer](from).Peer)
		})
	})
}

//export ferry_ring_open_signal
func ferry_ring_open_signal(handle C.ferry_ring, owner C.ferry_peer, name *C.const_char, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		r, p, named := lookUp[*ring](handle), lookUp[*peer](owner), text(name, "name")
		return begin(out, func(ctx context.Context) (object, error) {
			opened, err := r.OpenSignal(ctx, p.Peer, named)
			return &openedSignal{opened}, err
		})
	})
}

//export ferry_ring_check
func ferry_ring_check(handle C.ferry_ring) C.ferry_status {
	return call(func() error { return lookUp[*ring](handle).Err() })
}

//export ferry_ring_stop
func ferry_ring_stop(handle C.ferry_ring) C.ferry_status {
	return call(func() error {
		lookUp[*ring](handle).Stop()
		return nil
	})
}

package main

// #include "exports.h"
import "C"

import (
	"context"
	"unsafe"

	"github.com/ferry-xfer/ferry/group"
)

// An envelope describes a group's message.
type envelope group.Status

func (*envelope) typeName() string { return "envelope" }

func (*envelope) Close() error { return nil }

func (e *envelope) property(which C.int32_t) any {
	switch which {
	case C.FERRY_RANK:
		return int64(e.Source)
	case C.FERRY_TAG:
		return int64(e.Tag)
	case C.FERRY_SIZE:
		return e.Size
	}
	return nil
}

type messageStarter = func(ctx context.Context, rank, tag int, b group.Buffer) (*group.Request, error)

// beginMessage starts a send or a receive before it returns, so that messages match in the order of the calls.
func beginMessage(out *C.ferry_task, start messageStarter, rank, tag C.int32_t, b group.Buffer) error {
	nonNull(out, "task")
	ctx, stop := context.WithCancel(context.Background())
	request, err := start(ctx, int(rank), int(tag), b)
	if err != nil {
		stop()
		return err
	}
	return beginIn(ctx, stop, out, func(context.Context) (object, error) {
		status, err := request.Wait()
		return (*envelope)(&status), err
	})
}

//export ferry_group_send
func ferry_group_send(handle C.ferry_group, to, tag C.int32_t, data *C.const_void, size C.int64_t, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		return beginMessage(out, lookUp[*member](handle).StartSend, to, tag, group.Slice(bytesAt(unsafe.Pointer(data), size, "data")))
	})
}

//export ferry_group_receive
func ferry_group_receive(handle C.ferry_group, from, tag C.int32_t, data unsafe.Pointer, capacity C.int64_t, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		return beginMessage(out, lookUp[*member](handle).StartRecv, from, tag, group.Slice(bytesAt(data, capacity, "data")))
	})
}

//export ferry_group_send_list
func ferry_group_send_list(handle C.ferry_group, to, tag C.int32_t, pieces C.ferry_list, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		return beginMessage(out, lookUp[*member](handle).StartSend, to, tag, group.List(lookUp[*list](pieces).List))
	})
}

//export ferry_group_receive_list
func ferry_group_receive_list(handle C.ferry_group, from, tag C.int32_t, pieces C.ferry_list, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		return beginMessage(out, lookUp[*member](handle).StartRecv, from, tag, group.List(lookUp[*list](pieces).List))
	})
}

//export ferry_group_probe
func ferry_group_probe(handle C.ferry_group, from, tag C.int32_t, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		m := lookUp[*member](handle)
		return begin(out, func(ctx context.Context) (object, error) {
			status, err := m.Probe(ctx, int(from), int(tag))
			return (*envelope)(&status), err
		})
	})
}

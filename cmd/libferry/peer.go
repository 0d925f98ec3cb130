package main

// #include "exports.h"
import "C"

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"
	"unsafe"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A peer is one of many references to a [ferry.Peer], since each message has its own.
type peer struct{ *ferry.Peer }

func (*peer) typeName() string { return "peer" }
func (*peer) Close() error     { return nil }

func (p *peer) wait(timeout C.int64_t) error {
	if err := await(p.Done(), timeout); err != nil {
		return err
	}
	if err := p.Err(); err != nil {
		return err
	}
	return fmt.Errorf("ferry: %w: %q was lost, and has come back since", ferry.ErrPeerLost, p.Name())
}

//export ferry_connect
func ferry_connect(handle C.ferry_agent, to *C.const_char, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		a, target := lookUp[*agent](handle), text(to, "target")
		return begin(out, func(ctx context.Context) (object, error) {
			p, err := a.Connect(ctx, target)
			return &peer{p}, err
		})
	})
}

//export ferry_peers
func ferry_peers(handle C.ferry_agent, first *C.ferry_peer, capacity C.int64_t, count *C.int64_t) C.ferry_status {
	return call(func() error {
		nonNull(count, "count")
		into := array(first, capacity, "peers")
		var live []object
		for _, p := range lookUp[*agent](handle).Peers() {
			live = append(live, &peer{p})
		}
		if len(live) <= len(into) {
			if err := newHandles(into, live); err != nil {
				return err
			}
		}
		*count = C.int64_t(len(live))
		return nil
	})
}

//export ferry_open_share
func ferry_open_share(handle C.ferry_peer, cName *C.const_char, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		p, name := lookUp[*peer](handle), text(cName, "name")
		return begin(out, func(ctx context.Context) (object, error) {
			r, err := p.Open(ctx, name)
			return &region{Region: r}, err
		})
	})
}

//export ferry_await_share
func ferry_await_share(handle C.ferry_peer, cName *C.const_char, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		p, name := lookUp[*peer](handle), text(cName, "name")
		return begin(out, func(ctx context.Context) (object, error) {
			r, err := awaitShare(ctx, p.Peer, name)
			return &region{Region: r}, err
		})
	})
}

// The pause between two tries to open a share is an eighth of the wait so far, within these bounds.
const (
	minOpenPause = time.Millisecond
	maxOpenPause = 50 * time.Millisecond
)

// awaitShare opens a share once it exists. It polls, since an owner does not announce its shares.
func awaitShare(ctx context.Context, p *ferry.Peer, name string) (*ferry.Region, error) {
	for began := time.Now(); ; {
		r, err := p.Open(ctx, name)
		if err == nil {
			return r, nil
		}
		reconnecting := errors.Is(err, ferry.ErrPeerLost) && p.Err() == nil
		if ctx.Err() == nil && !reconnecting && !errors.Is(err, ferry.ErrNotFound) {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("ferry: wait for share %.64q of peer %q: %w", name, p.Name(), ctx.Err())
		case <-p.Done(): // the next try says why
		case <-time.After(min(max(time.Since(began)/8, minOpenPause), maxOpenPause)):
		}
	}
}

//export ferry_notify
func ferry_notify(handle C.ferry_peer, data *C.const_void, length C.int64_t, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		p, notification := lookUp[*peer](handle), bytesAt(unsafe.Pointer(data), length, "data")
		if len(notification) > wire.MaxNotification { // or it would be copied first
			refuse(ferry.ErrLimit, "a notification of %d bytes is longer than %d", len(notification), wire.MaxNotification)
		}
		notification = bytes.Clone(notification)
		return begin(out, func(ctx context.Context) (object, error) { return nil, p.Notify(ctx, notification) })
	})
}

//export ferry_disconnect
func ferry_disconnect(handle C.ferry_peer) C.ferry_status {
	return call(func() error { return lookUp[*peer](handle).Peer.Close() })
}

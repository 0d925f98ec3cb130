package main

// #include "exports.h"
import "C"

import (
	"context"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/store/cuda"
)

type request struct {
	*ferry.Request

	mu   sync.Mutex      // keeps a start from coming between a cancellation and its end
	ctx  context.Context // of every transfer until one is cancelled
	stop context.CancelFunc
}

func (*request) typeName() string { return "request" }

func (r *request) start(opts ferry.CopyOptions) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx == nil {
		r.ctx, r.stop = context.WithCancel(context.Background())
	}
	return r.Start(r.ctx, opts)
}

func (r *request) cancel() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx != nil {
		r.stop()
		r.ctx = nil
		_ = r.Wait()
	}
}

func (r *request) wait(timeout C.int64_t) error {
	if timeout < 0 {
		return r.Wait()
	}
	began := clock.Now()
	if timeout > 0 {
		_, _ = hook.Follow(r.Request).PollFor(r.Stats().Duration + min(time.Duration(timeout), time.Hour)) // which cannot overflow
	}
	// Done is closed only once a transfer has ended, so this waits twice only if another thread restarts it.
	for {
		if done, err := r.Poll(); done {
			return err
		}
		if left := timeout - C.int64_t(clock.Now()-began); left <= 0 || await(r.Done(), left) != nil {
			return errPending
		}
	}
}

func copyOptions(given *C.const_copy_options) (opts ferry.CopyOptions) {
	known := options(given)
	opts.Notify = bytesAt(known.notify, known.notify_length, "notify")
	switch known.after_kind {
	case 0:
	case C.FERRY_AFTER_STREAM:
		opts.After = storeOf[*cuda.Memory](known.after_region, "GPU memory").Stream(uintptr(known.after))
	case C.FERRY_AFTER_EVENT:
		opts.After = storeOf[*cuda.Memory](known.after_region, "GPU memory").Event(uintptr(known.after))
	default:
		refuse(errInvalid, "after_kind is %d", known.after_kind)
	}
	return opts
}

//export ferry_copy
func ferry_copy(handle C.ferry_agent, dst, src C.ferry_list, given *C.const_copy_options, timeout C.int64_t) C.ferry_status {
	return call(func() error {
		ctx, stop := timeoutContext(timeout)
		defer stop()
		return lookUp[*agent](handle).Copy(ctx, lookUp[*list](dst).List, lookUp[*list](src).List, copyOptions(given))
	})
}

//export ferry_prepare
func ferry_prepare(handle C.ferry_agent, dst, src C.ferry_list, out *C.ferry_request) C.ferry_status {
	return call(func() error {
		nonNull(out, "request")
		r, err := lookUp[*agent](handle).Prepare(lookUp[*list](dst).List, lookUp[*list](src).List)
		if err != nil {
			return err
		}
		return newHandle(out, &request{Request: r})
	})
}

//export ferry_start
func ferry_start(handle C.ferry_request, given *C.const_copy_options) C.ferry_status {
	return call(func() error { return lookUp[*request](handle).start(copyOptions(given)) })
}

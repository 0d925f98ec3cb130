package main

// #include "exports.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/weights"
)

// A waitable is what ferry_wait and a queue take.
type waitable interface {
	Done() <-chan struct{}
	// wait gives errPending if the time runs out.
	wait(timeout C.int64_t) error
}

func await(done <-chan struct{}, timeout C.int64_t) error {
	select {
	case <-done:
		return nil
	default:
	}
	var late <-chan time.Time
	if timeout == 0 {
		return errPending
	} else if timeout > 0 {
		late = time.After(time.Duration(timeout))
	}
	select {
	case <-done:
		return nil
	case <-late:
		return errPending
	}
}

// A task is a blocking call on a goroutine of its own, so that its caller can wait in any way, or give up.
type task struct {
	stop context.CancelFunc
	done chan struct{}
	err  error

	mu      sync.Mutex
	result  object // or nil
	claimed bool
}

func (*task) typeName() string { return "task" }

// Work is a call that may wait, and may make an object. If it fails, its object is ignored.
type work = func(context.Context) (object, error)

// runSync does work that makes an object, on the caller's thread.
func runSync(out *C.ferry_handle, work work) error {
	made, err := work(context.Background())
	if err != nil {
		return err
	}
	return newHandle(out, made)
}

// abandonable is for a system call that cannot be interrupted, such as one on a stalled disk. Cancelling leaves it to
// end by itself, and whatever it then makes is closed.
func abandonable(what string, work work) work {
	type result struct {
		made object
		err  error
	}
	return func(ctx context.Context) (object, error) {
		results := make(chan result)
		go func() {
			var r result
			r.err = catchPanic(func() (err error) {
				r.made, err = work(ctx)
				return err
			})
			select {
			case results <- r:
			case <-ctx.Done():
				if r.err == nil && r.made != nil {
					_ = r.made.Close()
				}
			}
		}()
		select {
		case r := <-results:
			return r.made, r.err
		case <-ctx.Done():
			return nil, fmt.Errorf("ferry: %s: %w", what, ctx.Err())
		}
	}
}

// begin starts a task.
func begin(out *C.ferry_task, work work) error {
	nonNull(out, "task")
	ctx, stop := context.WithCancel(context.Background())
	return beginIn(ctx, stop, out, work)
}

// beginIn is begin for work that is already under way in a context, which stop ends.
func beginIn(ctx context.Context, stop context.CancelFunc, out *C.ferry_task, work work) error {
	t := &task{stop: stop, done: make(chan struct{})}
	go func() {
		defer close(t.done)
		t.err = catchPanic(func() error {
			result, err := work(ctx)
			if err == nil {
				t.result = result
			}
			return err
		})
	}()
	return newHandle(out, t)
}

func (t *task) Done() <-chan struct{} { return t.done }

func (t *task) wait(timeout C.int64_t) error {
	if err := await(t.done, timeout); err != nil {
		return err
	}
	return t.err
}

func (t *task) cancel() {
	t.stop()
	<-t.done
}

// claim ends the task, and gives its result to the first caller.
func (t *task) claim() (result object, first bool) {
	t.cancel()
	t.mu.Lock()
	defer t.mu.Unlock()
	result, first = t.result, !t.claimed
	t.result, t.claimed = nil, true
	return result, first
}

func (t *task) Close() error {
	if result, _ := t.claim(); result != nil {
		return result.Close()
	}
	return nil
}

//export ferry_wait
func ferry_wait(handle C.ferry_handle, timeout C.int64_t) C.ferry_status {
	return call(func() error {
		w := lookUpAs[waitable](handle, "waited for")
		err := w.wait(timeout)
		if r, ok := w.(*request); ok && timeout == 0 && errors.Is(err, errPending) {
			hook.Follow(r.Request).Watch(cached(handle))
		}
		return err
	})
}

//export ferry_cancel
func ferry_cancel(handle C.ferry_handle) C.ferry_status {
	return call(func() error {
		lookUpAs[interface{ cancel() }](handle, "cancelled").cancel()
		return nil
	})
}

//export ferry_finish
func ferry_finish(handle C.ferry_task, timeout C.int64_t, out *C.ferry_handle) C.ferry_status {
	return call(func() error {
		t := lookUp[*task](handle)
		defer handles.remove(uint64(handle))
		late := await(t.done, timeout) != nil
		switch result, first := t.claim(); {
		case late && errors.Is(t.err, context.Canceled) && !errors.Is(t.err, weights.ErrTorn):
			return fmt.Errorf("%s: %w", strings.TrimSuffix(t.err.Error(), ": "+context.Canceled.Error()), context.DeadlineExceeded)
		case t.err != nil:
			return t.err
		case !first:
			return fmt.Errorf("ferry: %w: another thread has closed the task", ferry.ErrClosed)
		case result != nil && out != nil:
			return newHandle(out, result)
		case result != nil:
			return result.Close()
		case out != nil:
			*out = 0
		}
		return nil
	})
}

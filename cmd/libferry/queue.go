package main

// #include "exports.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/ferry-xfer/ferry"
)

// A queue tells an event loop which handles are done. Its pipe holds one byte while it has any.
type queue struct {
	reader, writer *os.File
	closed         chan struct{}

	mu      sync.Mutex
	watches map[watch]struct{} // nil once it is closed
	ready   []C.ferry_handle
}

// A watch names the channel too, because each transfer of a request has its own.
type watch struct {
	handle C.ferry_handle
	done   <-chan struct{}
}

func (*queue) typeName() string { return "queue" }

func (q *queue) Close() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.watches == nil {
		return nil
	}
	q.watches, q.ready = nil, nil
	close(q.closed)
	return errors.Join(q.reader.Close(), q.writer.Close())
}

func (q *queue) add(w watch) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.watches == nil {
		return fmt.Errorf("ferry: %w: the queue has been closed", ferry.ErrClosed)
	}
	if _, already := q.watches[w]; !already {
		q.watches[w] = struct{}{}
		go func() {
			select {
			case <-w.done:
				q.post(w)
			case <-q.closed:
			}
		}()
	}
	return nil
}

func (q *queue) post(w watch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.watches == nil {
		return
	}
	delete(q.watches, w)
	q.ready = append(q.ready, w.handle)
	if len(q.ready) == 1 {
		_, _ = q.writer.Write([]byte{0}) // the pipe is empty, and both of its ends are ours
	}
}

func (q *queue) take(into []C.ferry_handle) (taken int, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken = copy(into, q.ready)
	q.ready = q.ready[taken:]
	if taken > 0 && len(q.ready) == 0 {
		_, err = q.reader.Read(make([]byte, 1))
	}
	return taken, err
}

//export ferry_queue_new
func ferry_queue_new(out *C.ferry_queue, descriptor *C.int32_t) C.ferry_status {
	return call(func() error {
		nonNull(out, "queue")
		nonNull(descriptor, "descriptor")
		reader, writer, err := os.Pipe()
		if err != nil {
			return fmt.Errorf("ferry: new queue: %w", err)
		}
		if err := newHandle(out, &queue{reader: reader, writer: writer, closed: make(chan struct{}), watches: make(map[watch]struct{})}); err != nil {
			return err
		}
		*descriptor = C.int32_t(reader.Fd())
		return nil
	})
}

//export ferry_queue_watch
func ferry_queue_watch(handle C.ferry_queue, watched C.ferry_handle) C.ferry_status {
	return call(func() error {
		return lookUp[*queue](handle).add(watch{watched, lookUpAs[waitable](watched, "waited for").Done()})
	})
}

//export ferry_queue_take
func ferry_queue_take(handle C.ferry_queue, first *C.ferry_handle, capacity C.int64_t, count *C.int64_t) C.ferry_status {
	return call(func() error {
		nonNull(count, "count")
		taken, err := lookUp[*queue](handle).take(array(first, capacity, "handles"))
		*count = C.int64_t(taken)
		return err
	})
}

package cu

import "unsafe"

// A Stream is a CUstream.
type Stream uintptr

// An Event is a CUevent.
type Event uintptr

const (
	streamNonBlocking  = 1
	eventBlockingSync  = 1
	eventDisableTiming = 2
)

// NewStream returns one that neither waits for the default stream nor holds it up. It has the highest priority, so
// that its kernels run before others that are waiting.
func (c Current) NewStream() (s Stream, err error) {
	var highest int32
	if err := c.driver.Call("cuCtxGetStreamPriorityRange", 0, uintptr(unsafe.Pointer(&highest))); err != nil {
		return 0, err
	}
	err = c.driver.Call("cuStreamCreateWithPriority", uintptr(unsafe.Pointer(&s)), streamNonBlocking, uintptr(highest))
	return s, err
}

// DestroyStream does not wait, and the stream's work goes on.
func (c Current) DestroyStream(s Stream) error {
	return c.driver.Call("cuStreamDestroy_v2", uintptr(s))
}

// NewEvent returns one that [Current.SleepUntil] does not spin on.
func (c Current) NewEvent() (e Event, err error) {
	err = c.driver.Call("cuEventCreate", uintptr(unsafe.Pointer(&e)), eventBlockingSync|eventDisableTiming)
	return e, err
}

// DestroyEvent does not wait.
func (c Current) DestroyEvent(e Event) error { return c.driver.Call("cuEventDestroy_v2", uintptr(e)) }

// Record makes the event stand for the work that is now in a stream of the same context.
func (c Current) Record(e Event, s Stream) error {
	return c.driver.Call("cuEventRecord", uintptr(e), uintptr(s))
}

// Follow has the stream wait for what an event of any context stands for now.
func (c Current) Follow(s Stream, e Event) error {
	return c.driver.Call("cuStreamWaitEvent", uintptr(s), uintptr(e), 0)
}

// Idle reports whether all of a stream's work is done.
func (c Current) Idle(s Stream) (bool, error) { return c.query("cuStreamQuery", uintptr(s)) }

// Reached reports whether the work that an event stands for is done.
func (c Current) Reached(e Event) (bool, error) { return c.query("cuEventQuery", uintptr(e)) }

func (c Current) query(function string, handle uintptr) (bool, error) {
	result := c.driver.call(function, handle)
	if result == Success || result == NotReady {
		return result == Success, nil
	}
	return false, &Error{function, result, c.driver.describe(result)}
}

// SleepUntil waits for an event.
func (c Current) SleepUntil(e Event) error { return c.driver.Call("cuEventSynchronize", uintptr(e)) }

// Drain waits for a stream, and may spin.
func (c Current) Drain(s Stream) error { return c.driver.Call("cuStreamSynchronize", uintptr(s)) }

// Copy queues a copy. Each side lies in one allocation, which is a device's or is page-locked.
func (c Current) Copy(s Stream, dst, src Address, n int64) error {
	return c.driver.Call("cuMemcpyAsync", uintptr(dst), uintptr(src), uintptr(n), uintptr(s))
}

// Zero queues the clearing of device memory.
func (c Current) Zero(s Stream, at Address, n int64) error {
	return c.driver.Call("cuMemsetD8Async", uintptr(at), 0, uintptr(n), uintptr(s))
}

// DrainAll waits for the work of every stream in the context.
func (c Current) DrainAll() error { return c.driver.Call("cuCtxSynchronize") }

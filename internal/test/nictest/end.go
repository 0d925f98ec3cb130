package nictest

import (
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/nic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const (
	write, read = true, false
	everything  = nic.LocalWrite | nic.RemoteRead | nic.RemoteWrite
)

// An end is a queue, and what has come out of it.
type end struct {
	nic.Info
	t      *testing.T
	device nic.Device
	queue  nic.Queue // nil once closed
	wake   chan struct{}
	other  *end

	imported []nic.Target
	lastID   uint32
	pending  map[uint32]bool // posts whose Done event has yet to come
	signals  int
	onSignal func(number uint32)
	err      error
}

func newEnd(t *testing.T, device nic.Device) *end {
	// The IDs wrap around, so that all their bits are used.
	e := &end{Info: device.Info(), t: t, device: device, wake: make(chan struct{}, 1), lastID: 1<<32 - 3, pending: map[uint32]bool{}}
	var err error
	e.queue, err = device.NewQueue(e.wake)
	Check(t, err)
	t.Cleanup(e.close)
	return e
}

func connect(t *testing.T, first, second nic.Device) (a, b *end) {
	a, b = newEnd(t, first), newEnd(t, second)
	a.other, b.other = b, a
	Check(t, a.queue.Connect(b.queue.Address()))
	Check(t, b.queue.Connect(a.queue.Address()))
	Check(t, nic.Admit(a.queue, nic.Vouch(b.queue)))
	Check(t, nic.Admit(b.queue, nic.Vouch(a.queue)))
	return a, b
}

func (e *end) close() {
	if queue := e.queue; queue != nil {
		e.queue = nil
		Check(e.t, queue.Close())
		for _, target := range e.imported {
			queue.ReleaseKey(target)
		}
	}
}

// A buffer is registered memory.
type buffer struct {
	nic.Registration
	bytes      []byte
	deregister func() error
	start      nic.Target // as the other end has imported it
}

// register returns a copy of the content, registered but for a margin at each end.
func (e *end) register(content []byte, margin int, access nic.Access) buffer {
	bytes := Must(hostmem.Alloc(len(content)))
	e.t.Cleanup(func() { Check(e.t, hostmem.Free(bytes)) })
	copy(bytes, content)
	register := e.device.Register
	if e.QueueBound {
		register = e.queue.Register
	}
	registration, err := register(nic.Memory{Address: hostmem.Address(bytes[margin:]), Size: int64(len(bytes) - 2*margin)}, access)
	Check(e.t, err)
	b := buffer{Registration: registration, bytes: bytes, deregister: sync.OnceValue(registration.Close)}
	e.t.Cleanup(func() {
		e.close()
		Check(e.t, b.deregister())
	})
	if access&(nic.RemoteRead|nic.RemoteWrite) != 0 {
		b.start, err = e.other.queue.ImportKey(registration.PackKey())
		Check(e.t, err)
		e.other.imported = append(e.other.imported, b.start)
	}
	return b
}

func (b buffer) segment(offset, size int) nic.Segment {
	return nic.Segment{Address: uint64(hostmem.Address(b.bytes[offset:])), Size: uint32(size), Local: b.Local()}
}

// target counts from the first registered byte.
func (b buffer) target(offset int) nic.Target {
	target := b.start
	target.Address += uint64(offset)
	return target
}

// work is operations that have yet to start.
type work struct {
	write    bool
	ops      []nic.Op
	segments []nic.Segment
}

func (w *work) add(target nic.Target, segments ...nic.Segment) *work {
	w.ops = append(w.ops, nic.Op{Target: target, Segments: len(segments)})
	w.segments = append(w.segments, segments...)
	return w
}

// post starts what there is room for, and reports whether that was all.
func (e *end) post(w *work) bool {
	if e.err != nil || len(w.ops) == 0 {
		return len(w.ops) == 0
	}
	var started int
	started, e.err = e.queue.Post(e.lastID+1, w.write, w.ops, w.segments)
	if started > 0 {
		e.expectDone()
	}
	for _, op := range w.ops[:started] {
		clear(w.segments[:op.Segments]) // the queue must not have kept them
		w.segments = w.segments[op.Segments:]
	}
	clear(w.ops[:started])
	w.ops = w.ops[started:]
	return len(w.ops) == 0
}

func (e *end) signal(to nic.Target, from nic.Segment, number uint32) (started bool) {
	if e.err == nil {
		started, e.err = e.queue.Signal(e.lastID+1, to, from, number)
		if started {
			e.expectDone()
		}
	}
	return started
}

func (e *end) expectDone() {
	e.lastID++
	e.pending[e.lastID] = true
}

func (e *end) idle() bool { return len(e.pending) == 0 }

// poll takes one small batch of events, and reports whether there were any.
func (e *end) poll() bool {
	if e.queue == nil || e.err != nil {
		return false
	}
	var events [7]nic.Event
	var n int
	n, e.err = e.queue.Poll(events[:])
	for _, event := range events[:n] {
		switch {
		case event.Kind == nic.Signalled && e.onSignal != nil:
			e.signals++
			e.onSignal(event.Number)
		case event.Kind == nic.Done && e.pending[event.Number]:
			delete(e.pending, event.Number)
		default:
			e.t.Errorf("nothing was to cause the event %+v", event)
		}
	}
	return n > 0
}

// until polls both ends until the condition holds. Only this end's failure ends the test.
func (e *end) until(what string, condition func() bool) {
	e.t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); runtime.Gosched() {
		if e.err != nil || time.Now().After(deadline) {
			e.t.Fatalf("still waiting for %s; this end's error is %v, and the other's is %v", what, e.err, e.other.err)
		}
		e.poll()
		e.other.poll()
	}
}

// complete does all the work, and waits for its Done events.
func (e *end) complete(w *work) {
	e.t.Helper()
	e.until("the operations", func() bool { return e.post(w) && e.idle() })
}

// deliver makes sure that completed writes are in the other end's memory.
func (e *end) deliver() {
	if !e.Delivers {
		here, there := e.register([]byte{0}, 0, nic.LocalWrite), e.other.register([]byte{0}, 0, nic.RemoteRead)
		e.complete(new(work).add(there.target(0), here.segment(0, 1)))
	}
}

// pollAWhile polls both ends for long enough that what must not happen could.
func (e *end) pollAWhile() {
	deadline := time.Now().Add(Pause)
	for time.Now().Before(deadline) {
		e.poll()
		e.other.poll()
		runtime.Gosched()
	}
}

// sleepUntil is until for two ends that each have a goroutine, and that never poll idly.
func (e *end) sleepUntil(condition, otherCondition func() bool) {
	var unmet sync.WaitGroup
	unmet.Add(2)
	met := make(chan struct{})
	first := Begin(func() error { return e.serve(condition, sync.OnceFunc(unmet.Done), met) })
	second := Begin(func() error { return e.other.serve(otherCondition, sync.OnceFunc(unmet.Done), met) })
	unmet.Wait()
	close(met)
	if first, second := <-first, <-second; first != nil || second != nil {
		e.t.Fatalf("this end's error is %v, and the other's is %v", first, second)
	}
}

// serve goes on after its own condition holds, since the other end may need this one to poll.
func (e *end) serve(condition func() bool, report func(), stop <-chan struct{}) error {
	defer report()
	for deadline := time.Now().Add(Patience); e.err == nil && time.Now().Before(deadline); {
		if condition() {
			report()
		}
		if e.poll() || e.err != nil || !e.queue.Sleep() {
			continue
		}
		select {
		case <-e.wake:
		case <-stop:
			return nil
		case <-time.After(time.Until(deadline)):
		}
	}
	if e.err != nil {
		return e.err
	}
	return fmt.Errorf("still waiting, with %d signals received and %d posts pending", e.signals, len(e.pending))
}

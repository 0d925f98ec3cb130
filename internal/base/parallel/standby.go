package parallel

import (
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/spin"
)

// A Task is brief work. It reports whether its goroutine may poll for another, which it must not if the task has woken a
// goroutine: that one would wait for the same processor.
type Task func() (mayPoll bool)

// standby is where one goroutine at a time polls for the next task.
var standby struct {
	task    atomic.Pointer[Task]
	polling atomic.Bool
	history spin.History
}

// Go runs a task on another goroutine. A new one takes up to 100 µs to begin while its starter keeps running. So a
// goroutine that has ended a task polls briefly for the next, as long as that has been paying.
func Go(task Task) {
	switch {
	case !standby.task.CompareAndSwap(nil, &task):
		go serve(&task)
	case !standby.polling.Load(): // a goroutine that stops polling clears this before it takes the task
		go func() { serve(standby.task.Swap(nil)) }()
	}
}

func serve(task *Task) {
	for end := clock.Now() + timeSlice; task != nil && (*task)() && clock.Now() < end; {
		task = pollForTask()
	}
}

func pollForTask() *Task {
	if !standby.polling.CompareAndSwap(false, true) {
		return nil
	}
	spinner := spin.Spinner{History: &standby.history, Speculative: true}
	for standby.task.Load() == nil && spinner.Spin() { //nolint:revive // the condition is the loop's work
	}
	spinner.Stop()
	standby.polling.Store(false)
	return standby.task.Swap(nil)
}

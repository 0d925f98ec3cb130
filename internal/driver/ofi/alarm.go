package ofi

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The timer backs off from the first of these to the second.
const (
	shortestNap = 20 * time.Microsecond
	longestNap  = 2 * time.Millisecond
)

// An alarm wakes a queue's user: when a descriptor is readable, or by a timer where no descriptor will tell.
type alarm struct {
	wake  chan<- struct{}
	timer *time.Timer
	nap   time.Duration

	file    *os.File // nil without a descriptor
	armed   chan struct{}
	stopped chan struct{}
}

func newAlarm(wake chan<- struct{}) *alarm {
	a := &alarm{wake: wake, nap: shortestNap}
	a.timer = time.AfterFunc(time.Hour, a.ring)
	a.timer.Stop()
	return a
}

func (a *alarm) ring() {
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

func (a *alarm) setTimer() {
	a.timer.Reset(a.nap)
	a.nap = min(2*a.nap, longestNap)
}

// hurry undoes the backing off.
func (a *alarm) hurry() { a.nap = shortestNap }

// watch waits on a copy of the descriptor, through Go's poller so that no thread is held.
func (a *alarm) watch(descriptor int) error {
	own, err := unix.FcntlInt(uintptr(descriptor), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("fcntl", err)
	}
	err = os.NewSyscallError("fcntl", unix.SetNonblock(own, true))
	file := os.NewFile(uintptr(own), "completion queue")
	if err == nil {
		err = file.SetReadDeadline(time.Time{}) // fails unless the poller has taken it
	}
	var raw syscall.RawConn
	if err == nil {
		raw, err = file.SyscallConn()
	}
	if err != nil {
		_ = file.Close()
		return err
	}
	a.file, a.armed, a.stopped = file, make(chan struct{}, 1), make(chan struct{})
	go func() {
		defer close(a.stopped)
		for range a.armed {
			_ = raw.Read(readable) // fails once the file is closed
			a.ring()
		}
	}()
	return nil
}

// readable asks the kernel, since Go's poller reports only changes, and forgets those from before a wait.
func readable(descriptor uintptr) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(descriptor), Events: unix.POLLIN}}, 0)
	return ready != 0
}

func (a *alarm) watches() bool { return a.file != nil }

// arm asks for one ring when the descriptor, if there is one, is readable.
func (a *alarm) arm() {
	select {
	case a.armed <- struct{}{}:
	default:
	}
}

// stop ends the watch, and cancels the timer.
func (a *alarm) stop() {
	a.timer.Stop()
	if a.file != nil {
		close(a.armed)
		_ = a.file.Close()
		<-a.stopped
		a.file, a.armed = nil, nil
	}
}

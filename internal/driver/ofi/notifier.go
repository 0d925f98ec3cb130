package ofi

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The timer backs off from the first of these to the second.
const (
	minPollInterval = 20 * time.Microsecond
	maxPollInterval = 2 * time.Millisecond
)

// A notifier wakes a queue's user: when a descriptor is readable, or by a timer where no descriptor will tell.
type notifier struct {
	wake     chan<- struct{}
	timer    *time.Timer
	interval time.Duration

	file    *os.File // nil without a descriptor
	armed   chan struct{}
	stopped chan struct{}
}

func newNotifier(wake chan<- struct{}) *notifier {
	n := &notifier{wake: wake, interval: minPollInterval}
	n.timer = time.AfterFunc(time.Hour, n.signal)
	n.timer.Stop()
	return n
}

func (n *notifier) signal() {
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

func (n *notifier) setTimer() {
	n.timer.Reset(n.interval)
	n.interval = min(2*n.interval, maxPollInterval)
}

// resetBackoff returns the timer to its shortest interval.
func (n *notifier) resetBackoff() { n.interval = minPollInterval }

// watch waits on a copy of the descriptor, through Go's poller so that no thread is held.
func (n *notifier) watch(descriptor int) error {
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
	n.file, n.armed, n.stopped = file, make(chan struct{}, 1), make(chan struct{})
	go func() {
		defer close(n.stopped)
		for range n.armed {
			_ = raw.Read(readable) // fails once the file is closed
			n.signal()
		}
	}()
	return nil
}

// readable asks the kernel, since Go's poller reports only changes, and forgets those from before a wait.
func readable(descriptor uintptr) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(descriptor), Events: unix.POLLIN}}, 0)
	return ready != 0
}

func (n *notifier) watches() bool { return n.file != nil }

// arm asks for one signal when the descriptor, if there is one, is readable.
func (n *notifier) arm() {
	select {
	case n.armed <- struct{}{}:
	default:
	}
}

// stop ends the watch, and cancels the timer.
func (n *notifier) stop() {
	n.timer.Stop()
	if n.file != nil {
		close(n.armed)
		_ = n.file.Close()
		<-n.stopped
		n.file, n.armed = nil, nil
	}
}

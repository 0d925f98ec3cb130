// Package wakeup tells the user of a NIC queue when to poll it.
package wakeup

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The timer backs off from this.
const minPollInterval = 20 * time.Microsecond

// A Notifier wakes a queue's user: when a descriptor is readable, or by a timer where no descriptor will tell.
type Notifier struct {
	wake              chan<- struct{}
	timer             *time.Timer
	interval, longest time.Duration

	file    *os.File // nil without a descriptor
	armed   chan struct{}
	stopped chan struct{}
}

// New returns a Notifier that signals wake, and whose timer backs off to longest. It must be stopped.
func New(wake chan<- struct{}, longest time.Duration) *Notifier {
	n := &Notifier{wake: wake, interval: minPollInterval, longest: longest}
	n.timer = time.AfterFunc(time.Hour, n.Signal)
	n.timer.Stop()
	return n
}

// Signal wakes the user now.
func (n *Notifier) Signal() {
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

// SetTimer asks for one signal after an interval, which doubles each time.
func (n *Notifier) SetTimer() {
	n.timer.Reset(n.interval)
	n.interval = min(2*n.interval, n.longest)
}

// ResetBackoff returns the timer to its shortest interval.
func (n *Notifier) ResetBackoff() { n.interval = minPollInterval }

// Watch waits on a copy of the descriptor, through Go's poller so that no thread is held.
func (n *Notifier) Watch(descriptor int) error {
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
			n.Signal()
		}
	}()
	return nil
}

// readable asks the kernel, since Go's poller reports only changes, and forgets those from before a wait.
func readable(descriptor uintptr) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(descriptor), Events: unix.POLLIN}}, 0)
	return ready != 0
}

// Watches reports whether there is a descriptor.
func (n *Notifier) Watches() bool { return n.file != nil }

// Arm asks for one signal when the descriptor, if there is one, is readable.
func (n *Notifier) Arm() {
	select {
	case n.armed <- struct{}{}:
	default:
	}
}

// Stop ends the watch, and cancels the timer.
func (n *Notifier) Stop() {
	n.timer.Stop()
	if n.file != nil {
		close(n.armed)
		_ = n.file.Close()
		<-n.stopped
		n.file, n.armed = nil, nil
	}
}

package shm

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// returnPolls is how long a sender waits for a peer that may only be between two calls. Ringing costs each side far more.
const returnPolls = 32

var errHungUp = errors.New("the process has exited or hung up")

// A lane is two rings and the socket that wakes their ends. While both ends poll, it makes no system
// call.
//
// No wake-up is lost, because a sleeper sets its flag and then checks the ring, while the other end
// changes the ring and then checks the flag.
type lane struct {
	tx       producer
	rx       consumer
	conn     *net.UnixConn
	doorbell syscall.RawConn
	notifier sync.WaitGroup
	hungUp   atomic.Bool
	// A bulk lane never reports a hang-up, which could overtake the first lane's last frames. That one's will follow.
	bulk bool
	// acceptor is for the lanes that are offered on this one's socket, or is nil.
	acceptor *grower

	// pendingWake is the least that the peer must be sleeping for, to need waking at the next Flush.
	pendingWake uint32
	// refused and askedSize are the outcome and the argument of the latest CanSend.
	refused   bool
	askedSize int
}

func (l *lane) OnReady(wake func()) {
	l.notifier.Go(func() {
		rings := make([]byte, 64)
		read := func() error {
			_, err := l.conn.Read(rings)
			return err
		}
		if l.acceptor != nil {
			read = l.acceptor.newReader().await
		}
		for read() == nil {
			wake()
		}
		if !l.bulk {
			l.hungUp.Store(true)
			wake()
		}
	})
}

// Sleep leaves no flag up if it fails, since the peer would ring for a lane that is being polled.
func (l *lane) Sleep(urgentOnly bool) bool {
	if l.hasWork() {
		return false
	}
	if urgentOnly && len(l.rx.unread) == 0 { // the rest of a body is due, whether or not it is urgent
		l.wakeFor(wakeForUrgent)
	} else {
		l.wakeFor(wakeForAll)
	}
	if l.refused {
		l.tx.control.wantsRoom.Store(1)
	}
	if l.hasWork() || (l.refused && l.tx.hasRoom(l.askedSize)) || l.tx.corrupt {
		l.Awake()
		return false
	}
	return true
}

func (l *lane) hasWork() bool { return (l.rx.hasFrame() && !l.rx.starved()) || l.hungUp.Load() }

func (l *lane) Awake() {
	if flag := &l.rx.control.wakeFor; flag.Load() != wakeForNothing {
		storeCount(flag, wakeForNothing)
	}
}

// wakeFor avoids a needless store, which would take the line from the peer's cache.
func (l *lane) wakeFor(level uint32) {
	if flag := &l.rx.control.wakeFor; flag.Load() != level {
		flag.Store(level)
	}
}

func (l *lane) CanSend(size int) bool {
	if size <= cellRoom {
		l.tx.prefetchCell()
	}
	l.refused, l.askedSize = !l.tx.hasRoom(size), size
	if l.refused {
		l.pendingWake = wakeForUrgent // the peer may be sleeping through the frames that fill the ring
	}
	return !l.refused
}

func (l *lane) Send(f *transport.Frame) error {
	err := l.tx.send(f)
	if err != nil && !errors.Is(err, transport.ErrSpoiled) {
		return err
	}
	if f.Urgent {
		l.pendingWake = wakeForUrgent
	} else if l.pendingWake == wakeForNothing {
		l.pendingWake = wakeForAll
	}
	return err
}

func (l *lane) Flush() {
	if l.pendingWake == wakeForNothing {
		return
	}
	flag := &l.tx.control.wakeFor
	if flag.Load() >= l.pendingWake && !awaitStamp(flag, wakeForNothing, returnPolls) && flag.Swap(wakeForNothing) != wakeForNothing {
		l.ringDoorbell()
	}
	l.pendingWake = wakeForNothing
}

func (l *lane) Next() ([]byte, int, error) {
	if l.tx.corrupt {
		return nil, 0, wire.Violation("the ring's count of consumed frames cannot be true")
	}
	hungUp := l.hungUp.Load() // first, so that the peer's last frames are not missed
	if !l.rx.hasFrame() {
		if hungUp {
			return nil, 0, errHungUp
		}
		return nil, 0, nil
	}
	if l.acceptor != nil {
		l.acceptor.poll()
	}
	if err := l.rx.open(); err != nil {
		return nil, 0, err
	}
	if l.rx.finish() {
		l.ringDoorbell()
	}
	return l.rx.head, len(l.rx.unread), nil
}

func (l *lane) Await(polls int) bool { return l.rx.await(polls) }

func (l *lane) Read(into [][]byte, size int, mode memcopy.Mode) (int, error) {
	hungUp := l.hungUp.Load()
	n, err := l.rx.read(into, size, mode)
	if hungUp && n < size && err == nil {
		return n, errHungUp
	}
	if l.rx.finish() {
		l.ringDoorbell()
	}
	return n, err
}

func (l *lane) Revoke() { l.tx.control.revoked.Store(1) }

func (l *lane) Revoked() bool { return l.rx.control.revoked.Load() != 0 }

func (l *lane) Peek() []byte { return l.rx.unread }

func (l *lane) Discard() {
	l.tx.prefetchCell() // an answer
	l.rx.unread = nil
	if l.rx.finish() {
		l.ringDoorbell()
	}
}

func (l *lane) Trim() {
	l.tx.trim()
	l.rx.copier, l.rx.head = memcopy.Copier{}, nil
}

// hangUp ends any call that waits on the socket. Closing alone might not, since a peer that has made the socket can make it
// blocking.
func (l *lane) hangUp() {
	if l.bulk {
		_, _ = l.conn.CloseRead(), l.conn.CloseWrite()
	}
	_ = l.conn.Close()
}

func (l *lane) Close() {
	l.hangUp()
	l.notifier.Wait()
	l.rx.unread = nil
	l.tx.leaveDepth()
	l.tx.unmap()
	l.rx.unmap()
}

var oneByte = []byte{0}

// ringDoorbell never waits. If the socket is full the peer has been rung already, and if it is closed
// the notifier will say so.
func (l *lane) ringDoorbell() {
	_ = l.doorbell.Control(func(fd uintptr) { _ = unix.Send(int(fd), oneByte, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) })
}

package tcp

import (
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/race"
)

// A rawSocket makes the system calls itself, and uses Go's poller only to sleep. The descriptor is
// non-blocking, so the calls skip the scheduler's hand-off.
type rawSocket struct {
	conn    net.Conn
	poller  syscall.RawConn
	fd      uintptr // valid until close, which comes after the last read and write
	vectors []unix.Iovec
	muted   bool

	wake          func()
	notifiers     sync.WaitGroup
	awaitingRoom  atomic.Bool
	awaitRoomFunc func() // made once, so that waiting does not allocate
}

func newPlainSocket(conn net.Conn) socket {
	if s := newRawSocket(conn); s != nil {
		return s
	}
	return newGenericSocket(conn)
}

// newRawSocket returns nil if conn is not a TCP connection, or has been closed.
func newRawSocket(conn net.Conn) *rawSocket {
	plain, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	s := &rawSocket{conn: conn}
	var err error
	s.poller, err = plain.SyscallConn()
	if err != nil || s.poller.Control(func(fd uintptr) { s.fd = fd }) != nil {
		return nil
	}
	hasRoom := func(uintptr) bool { return s.writable() }
	s.awaitRoomFunc = func() {
		defer s.notifiers.Done()
		_ = s.poller.Write(hasRoom)
		s.awaitingRoom.Store(false)
		s.wake()
	}
	return s
}

func (s *rawSocket) watch(wake func()) {
	s.wake = wake
	s.notifiers.Go(func() {
		// The poller calls back once for each edge, for as long as the answer is false.
		_ = s.poller.Read(func(uintptr) bool {
			wake()
			return false
		})
	})
}

// mute raises the low-water mark, which does not affect reads that do not block. A higher mark would
// make the kernel resize the socket's buffer.
func (s *rawSocket) mute(muted bool) {
	if muted == s.muted {
		return
	}
	mark := 1
	s.muted = muted
	if muted {
		mark = 32 << 10
	}
	_ = unix.SetsockoptInt(int(s.fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, mark) // if refused, it only wakes more often
}

func (s *rawSocket) read(into [][]byte) (int, error) {
	n, errno := s.transfer(unix.SYS_RECVMSG, into)
	switch {
	case errno == unix.EAGAIN:
		return 0, nil
	case errno != 0:
		return 0, os.NewSyscallError("recvmsg", errno)
	case n == 0:
		return 0, io.EOF
	}
	race.Received()
	return n, nil
}

func (s *rawSocket) write(from [][]byte, size int) int {
	race.Sent()
	switch n, errno := s.transfer(unix.SYS_SENDMSG, from); errno {
	case 0:
		return n
	case unix.EAGAIN, unix.EFAULT: // the caller then copies the bytes aside, which finds the fault
		return 0
	default:
		s.shutDown()
		return size
	}
}

// shutDown follows a failed write. Bytes may be missing from the stream, so nothing may follow them.
func (s *rawSocket) shutDown() { _ = unix.Shutdown(int(s.fd), unix.SHUT_RDWR) }

// transfer is readv or writev by the socket's own calls, which skip the file layer and SIGPIPE.
func (s *rawSocket) transfer(call uintptr, pieces [][]byte) (int, syscall.Errno) {
	vectors := slices.Grow(s.vectors[:0], len(pieces))
	for _, piece := range pieces {
		vector := unix.Iovec{Base: unsafe.SliceData(piece)}
		vector.SetLen(len(piece))
		vectors = append(vectors, vector)
	}
	s.vectors = vectors
	defer clear(vectors) // or they would keep the user's memory alive
	message := unix.Msghdr{Iov: &vectors[0]}
	message.SetIovlen(len(vectors))
	for {
		n, _, errno := unix.RawSyscall(call, s.fd, uintptr(unsafe.Pointer(&message)), unix.MSG_NOSIGNAL)
		if errno != unix.EINTR {
			return int(n), errno
		}
	}
}

func (s *rawSocket) writable() bool {
	events := [1]unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLOUT}}
	n, err := unix.Poll(events[:], 0)
	return n > 0 || err != nil
}

func (s *rawSocket) wakeWhenWritable() {
	if s.awaitingRoom.CompareAndSwap(false, true) {
		s.notifiers.Add(1)
		go s.awaitRoomFunc()
	}
}

func (*rawSocket) flush() bool { return true }

func (*rawSocket) copies() bool { return false }

func (s *rawSocket) trim() { s.vectors = nil }

func (s *rawSocket) abort() { abortConn(s.conn) }

func (s *rawSocket) close() {
	closeConn(s.conn)
	s.notifiers.Wait()
}

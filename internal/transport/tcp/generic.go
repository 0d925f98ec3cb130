package tcp

import (
	"bytes"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
)

const (
	// genericBacklog is how many bytes may wait in each direction before the socket pushes back.
	genericBacklog = 256 << 10
	// linger bounds how long close waits for the last bytes to leave.
	linger = 50 * time.Millisecond
)

// A genericSocket is the generic version of rawSocket, for systems other than Linux and for crypto/tls. Two
// goroutines do the blocking, on private buffers, so they never hold the user's memory.
type genericSocket struct {
	conn           net.Conn
	wake           func()
	writer, others sync.WaitGroup

	mu           sync.Mutex
	drained      sync.Cond // in has room
	filled       sync.Cond // out has bytes
	in           bytes.Buffer
	out, sending []byte
	copier       memcopy.Copier
	readErr      error
	wantsRoom    bool
	closed       bool
}

func newGenericSocket(conn net.Conn) *genericSocket {
	s := &genericSocket{conn: conn}
	s.drained.L, s.filled.L = &s.mu, &s.mu
	return s
}

func (s *genericSocket) watch(wake func()) {
	// Whoever is woken may poll for more, which only the socket's own goroutines can bring.
	wakeAsync := func() {
		defer s.others.Done()
		wake()
	}
	s.wake = func() {
		s.others.Add(1)
		go wakeAsync()
	}
	s.others.Go(s.readLoop)
	s.writer.Go(s.writeLoop)
}

// A record holds the most that TLS gives at a time.
type record [16 << 10]byte

var recordPool = sync.Pool{New: func() any { return new(record) }}

func (s *genericSocket) readLoop() {
	small := make([]byte, idleRead)
	var large *record // only while bytes are coming fast
	for stop := false; !stop; {
		room := small
		if large != nil {
			room = large[:]
		}
		n, err := s.conn.Read(room)
		s.mu.Lock()
		s.in.Write(room[:n])
		if n < idleRead && large != nil {
			recordPool.Put(large)
			large = nil
		} else if n == idleRead && large == nil {
			large = recordPool.Get().(*record)
		}
		s.readErr = err
		s.wake()
		for s.in.Len() >= genericBacklog && !s.closed {
			s.drained.Wait()
		}
		stop = err != nil || s.closed
		s.mu.Unlock()
	}
}

func (s *genericSocket) writeLoop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for failed := false; len(s.out) > 0 || !s.closed; {
		if len(s.out) == 0 {
			s.filled.Wait()
			continue
		}
		batch := s.out
		s.out, s.sending = s.sending[:0], nil
		if s.wantsRoom {
			s.wantsRoom = false
			s.wake()
		}
		s.mu.Unlock()
		if !failed {
			_, err := s.conn.Write(batch)
			failed = err != nil
		}
		s.mu.Lock()
		s.sending = batch
	}
}

func (*genericSocket) mute(bool) {} // its reader has to wake in any case

func (s *genericSocket) read(into [][]byte) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.in.Len() == 0 {
		return 0, s.readErr
	}
	n = copy(into[0], s.in.Next(len(into[0])))
	s.drained.Signal()
	if s.readErr != nil {
		s.wake() // the error's own wake-up has been spent on these bytes
	}
	return n, nil
}

func (s *genericSocket) write(from [][]byte, size int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.out) >= genericBacklog {
		return 0
	}
	out := slices.Grow(s.out, size)[:len(s.out)+size]
	if s.copier.Gather(out[len(s.out):], from, memcopy.Cached) != nil {
		return 0
	}
	s.out = out
	s.filled.Signal()
	return size
}

func (s *genericSocket) writable() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.out) < genericBacklog
}

func (s *genericSocket) wakeWhenWritable() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wantsRoom = len(s.out) >= genericBacklog
	if !s.wantsRoom {
		s.wake()
	}
}

func (*genericSocket) flush() bool { return true }

func (*genericSocket) copies() bool { return true }

func (s *genericSocket) trim() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.in.Len() == 0 && len(s.out) == 0 {
		s.in, s.out, s.sending, s.copier = bytes.Buffer{}, nil, nil, memcopy.Copier{}
	}
}

func (s *genericSocket) abort() { abortConn(s.conn) }

func (s *genericSocket) close() {
	s.mu.Lock()
	s.closed = true
	s.drained.Signal()
	s.filled.Signal()
	s.mu.Unlock()

	_ = s.conn.SetWriteDeadline(time.Now().Add(linger))
	s.writer.Wait()
	closeConn(s.conn)
	s.others.Wait()
}

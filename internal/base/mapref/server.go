package mapref

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clofork"
)

const (
	// So many connections may have yet to send their proof, each for at most authTimeout.
	maxUnauthenticated = 64
	authTimeout        = 5 * time.Second
	acceptPause        = 10 * time.Millisecond
	// Each connection costs a descriptor, and there may be one for every region and reader.
	descriptorsPerConn = 4 // of the process's limit
)

// openConns counts the connections, authenticated or not, of all this process's servers.
var openConns atomic.Int64

func reserveConn() bool {
	var descriptors syscall.Rlimit
	err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors)
	if uint64(openConns.Add(1)) > descriptors.Cur/descriptorsPerConn || err != nil {
		openConns.Add(-1)
		return false
	}
	return true
}

func closeConn(conn *net.UnixConn) {
	_ = conn.Close()
	openConns.Add(-1)
}

// A Server grants references to those who have its token.
type Server struct {
	Token     Token
	send      Exchange
	listener  net.Listener
	accepting sync.WaitGroup // the goroutines that serve no holder
	serving   sync.WaitGroup // those that do

	mu                       sync.Mutex
	unauthenticated, holders map[*net.UnixConn]struct{}
	withdrawn                bool
	released                 func()
}

// Serve starts granting references.
func Serve(send Exchange) (s *Server, err error) {
	s = &Server{send: send, unauthenticated: make(map[*net.UnixConn]struct{}), holders: make(map[*net.UnixConn]struct{})}
	rand.Read(s.Token[:])
	s.listener, err = clofork.Listen(net.ListenConfig{}, "unix", s.Token.address())
	if err != nil {
		return nil, err
	}
	s.accepting.Go(s.accept)
	return s, nil
}

func (s *Server) accept() {
	for {
		accepted, err := s.listener.Accept()
		switch conn, _ := accepted.(*net.UnixConn); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // descriptors have run out
			time.Sleep(acceptPause)
		case s.track(conn):
			s.accepting.Add(1)
			go s.serve(conn)
		default:
			_ = conn.Close()
		}
	}
}

func (s *Server) track(conn *net.UnixConn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.withdrawn || len(s.unauthenticated) == maxUnauthenticated || !reserveConn() {
		return false
	}
	s.unauthenticated[conn] = struct{}{}
	return true
}

func (s *Server) serve(conn *net.UnixConn) {
	ok := s.authenticate(conn)
	s.accepting.Done()
	if !ok {
		return
	}
	defer s.serving.Done()
	if _, err := conn.Write(s.Token.secret()); err == nil && s.send(conn) == nil {
		awaitEnd(conn)
	}
	closeConn(conn)

	s.mu.Lock()
	delete(s.holders, conn)
	last := s.withdrawn && len(s.holders) == 0
	s.mu.Unlock()
	if last {
		s.released()
	}
}

func (s *Server) authenticate(conn *net.UnixConn) bool {
	proof := make([]byte, len(s.Token.proof()))
	err := conn.SetReadDeadline(time.Now().Add(authTimeout))
	if err == nil {
		_, err = io.ReadFull(conn, proof)
	}
	err = errors.Join(err, conn.SetReadDeadline(time.Time{}))

	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.unauthenticated, conn)
	if err != nil || s.withdrawn || subtle.ConstantTimeCompare(proof, s.Token.proof()) != 1 {
		closeConn(conn)
		return false
	}
	s.holders[conn] = struct{}{}
	s.serving.Add(1)
	return true
}

// Withdraw grants no more references, and asks for those that are held. It waits for no holder. If there are any it
// returns true, and released is called on another goroutine once the last has closed its reference. Call it once.
func (s *Server) Withdraw(released func()) (held bool) {
	_ = s.listener.Close()
	defer s.accepting.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.withdrawn, s.released = true, released
	for conn := range s.unauthenticated {
		_ = conn.Close()
	}
	for conn := range s.holders {
		_ = conn.CloseWrite()
	}
	return len(s.holders) > 0
}

// Close takes the place of Withdraw, for a server that need not know when its references are closed.
func (s *Server) Close() {
	s.Withdraw(func() {})
	s.mu.Lock()
	for conn := range s.holders {
		_ = conn.Close()
	}
	s.mu.Unlock()
	s.serving.Wait()
}

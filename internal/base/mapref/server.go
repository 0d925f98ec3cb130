package mapref

import (
	"crypto/rand"
	"net"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/socketdir"
)

// A Server grants references to those who have its token.
type Server struct {
	Token    Token
	send     Exchange
	listener *listener
	serving  sync.WaitGroup           // a goroutine for each holder
	holders  map[*net.UnixConn]uint64 // with the process of each
}

// Serve starts granting references. With a directory, it grants them to other network namespaces too.
//
// The reference is held until send has returned, so send may itself wait for the holder to close it.
func Serve(dir socketdir.Dir, send Exchange) (s *Server, err error) {
	s = &Server{send: send, holders: make(map[*net.UnixConn]uint64)}
	mu.Lock()
	defer mu.Unlock()
	s.listener, err = listenerIn(dir)
	if err != nil {
		return nil, err
	}
	copy(s.Token[:], s.listener.id[:])
	rand.Read(s.Token.secret())
	s.listener.add(s)
	return s, nil
}

func (s *Server) serve(conn *net.UnixConn) {
	defer s.serving.Done()
	if _, err := conn.Write(s.Token.secret()); err == nil && s.send(conn) == nil {
		awaitEnd(conn)
	}
	closeConn(conn)

	mu.Lock()
	delete(s.holders, conn)
	w, withdrawn := withdrawals[s]
	if withdrawn {
		close(holderLeft)
		holderLeft = make(chan struct{})
	}
	last := withdrawn && len(s.holders) == 0
	if last {
		delete(withdrawals, s)
	}
	mu.Unlock()
	if last {
		w.released()
	}
}

// Close takes the place of Withdraw, for a server that need not know when its references are closed.
func (s *Server) Close() {
	s.Withdraw(Range{}, func() {})
	mu.Lock()
	for conn := range s.holders {
		_ = conn.Close()
	}
	mu.Unlock()
	s.serving.Wait()
}

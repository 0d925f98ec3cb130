package mapref

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"net"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
)

// A Server grants references to those who have its token.
type Server struct {
	Token    Token
	send     Exchange
	listener *listener
	serving  sync.WaitGroup // a goroutine for each holder
	holders  map[*net.UnixConn]struct{}
}

// A withdrawal is a server's wait for its last holder.
type withdrawal struct {
	began    time.Duration // on the clock
	released func()
	done     chan struct{}
}

var withdrawals = make(map[*Server]withdrawal) // under mu

// Serve starts granting references. With a directory, it grants them to other network namespaces too.
//
// The reference is held until send has returned, so send may itself wait for the holder to close it.
func Serve(dir socketdir.Dir, send Exchange) (s *Server, err error) {
	s = &Server{send: send, holders: make(map[*net.UnixConn]struct{})}
	mu.Lock()
	defer mu.Unlock()
	s.listener, err = listenerIn(dir)
	if err != nil {
		return nil, err
	}
	copy(s.Token[:], s.listener.id[:])
	rand.Read(s.Token.secret())
	s.listener.servers[sha256.Sum256(s.Token.proof())] = s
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
	last := withdrawn && len(s.holders) == 0
	if last {
		delete(withdrawals, s)
	}
	mu.Unlock()
	if last {
		w.released()
		close(w.done)
	}
}

// Withdraw grants no more references, and asks for those that are held. It waits for no holder. If there are any it
// returns true, and released is called on another goroutine once the last has closed its reference. Call it once.
func (s *Server) Withdraw(released func()) (held bool) {
	mu.Lock()
	closed := s.listener.remove(s)
	for conn := range s.holders {
		_ = conn.CloseWrite()
	}
	held = len(s.holders) > 0
	if held {
		withdrawals[s] = withdrawal{clock.Now(), released, make(chan struct{})}
	}
	mu.Unlock()
	if closed {
		s.listener.accepting.Wait()
	}
	return held
}

// Close takes the place of Withdraw, for a server that need not know when its references are closed.
func (s *Server) Close() {
	s.Withdraw(func() {})
	mu.Lock()
	for conn := range s.holders {
		_ = conn.Close()
	}
	mu.Unlock()
	s.serving.Wait()
}

// AwaitReleased waits for the holders of every server that this process has withdrawn, from a time on [clock.Now]
// until now. It reports whether they have all closed their references, and may be given a context that has ended.
func AwaitReleased(ctx context.Context, since time.Duration) bool {
	var awaited []chan struct{}
	mu.Lock()
	for _, w := range withdrawals {
		if w.began >= since {
			awaited = append(awaited, w.done)
		}
	}
	mu.Unlock()
	for _, done := range awaited {
		select {
		case <-done:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

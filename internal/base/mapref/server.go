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
	// A caller that has not knocked is one of maxStrangers, and stays for at most strangerStay.
	maxStrangers = 64
	strangerStay = 5 * time.Second
	acceptPause  = 10 * time.Millisecond
	// Each caller costs a descriptor, and there may be one for every region and reader.
	descriptorsPerCaller = 4 // of the process's limit
)

// callers counts the strangers and the holders of all this process's lessors.
var callers atomic.Int64

func chargeCaller() bool {
	var descriptors syscall.Rlimit
	err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors)
	if uint64(callers.Add(1)) > descriptors.Cur/descriptorsPerCaller || err != nil {
		callers.Add(-1)
		return false
	}
	return true
}

func dismiss(caller *net.UnixConn) {
	_ = caller.Close()
	callers.Add(-1)
}

// A Server grants leases to those who have its ticket.
type Server struct {
	Token    Token
	send     Exchange
	listener net.Listener
	admitted sync.WaitGroup // the goroutines that serve no holder
	serving  sync.WaitGroup // those that do

	mu                 sync.Mutex
	strangers, holders map[*net.UnixConn]struct{}
	withdrawn          bool
	vacated            func()
}

// Serve starts granting leases.
func Serve(send Exchange) (l *Server, err error) {
	l = &Server{send: send, strangers: make(map[*net.UnixConn]struct{}), holders: make(map[*net.UnixConn]struct{})}
	rand.Read(l.Token[:])
	l.listener, err = clofork.Listen(net.ListenConfig{}, "unix", l.Token.address())
	if err != nil {
		return nil, err
	}
	l.admitted.Go(l.accept)
	return l, nil
}

func (l *Server) accept() {
	for {
		accepted, err := l.listener.Accept()
		switch conn, _ := accepted.(*net.UnixConn); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // descriptors have run out
			time.Sleep(acceptPause)
		case l.letIn(conn):
			l.admitted.Add(1)
			go l.serve(conn)
		default:
			_ = conn.Close()
		}
	}
}

func (l *Server) letIn(conn *net.UnixConn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.withdrawn || len(l.strangers) == maxStrangers || !chargeCaller() {
		return false
	}
	l.strangers[conn] = struct{}{}
	return true
}

func (l *Server) serve(conn *net.UnixConn) {
	granted := l.admit(conn)
	l.admitted.Done()
	if !granted {
		return
	}
	defer l.serving.Done()
	if _, err := conn.Write(l.Token.secret()); err == nil && l.send(conn) == nil {
		awaitEnd(conn)
	}
	dismiss(conn)

	l.mu.Lock()
	delete(l.holders, conn)
	last := l.withdrawn && len(l.holders) == 0
	l.mu.Unlock()
	if last {
		l.vacated()
	}
}

func (l *Server) admit(conn *net.UnixConn) bool {
	knock := make([]byte, len(l.Token.proof()))
	err := conn.SetReadDeadline(time.Now().Add(strangerStay))
	if err == nil {
		_, err = io.ReadFull(conn, knock)
	}
	err = errors.Join(err, conn.SetReadDeadline(time.Time{}))

	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.strangers, conn)
	if err != nil || l.withdrawn || subtle.ConstantTimeCompare(knock, l.Token.proof()) != 1 {
		dismiss(conn)
		return false
	}
	l.holders[conn] = struct{}{}
	l.serving.Add(1)
	return true
}

// Withdraw grants no more leases, and asks for those that are held. It waits for no holder. If there are any it
// returns true, and vacated is called on another goroutine once the last has let go. Call it once.
func (l *Server) Withdraw(vacated func()) (held bool) {
	_ = l.listener.Close()
	defer l.admitted.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.withdrawn, l.vacated = true, vacated
	for conn := range l.strangers {
		_ = conn.Close()
	}
	for conn := range l.holders {
		_ = conn.CloseWrite()
	}
	return len(l.holders) > 0
}

// Close takes the place of Withdraw, for a lessor that need not know when its holders let go.
func (l *Server) Close() {
	l.Withdraw(func() {})
	l.mu.Lock()
	for conn := range l.holders {
		_ = conn.Close()
	}
	l.mu.Unlock()
	l.serving.Wait()
}

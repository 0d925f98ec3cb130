package mapref

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clofork"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
)

const (
	// So many connections may have yet to send their proof, each for at most authTimeout.
	maxUnauthenticated = 256
	authTimeout        = 5 * time.Second
	acceptPause        = 10 * time.Millisecond
	// Each connection costs a descriptor, and there may be one for every region and reader.
	descriptorsPerConn = 4 // of the process's limit
)

// openConns counts the connections, authenticated or not, of all this process's listeners.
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

var (
	// mu guards every listener and server of the process.
	mu        sync.Mutex
	listeners = make(map[socketdir.Dir]*listener)
)

// A listener takes the connections of all the servers that have one socket directory, or none. So a server costs no
// descriptor until it grants a reference. The listener closes with its last server.
type listener struct {
	dir       socketdir.Dir
	id        socketID
	sockets   []net.Listener // by route
	accepting sync.WaitGroup // the goroutines that serve no holder

	servers         map[serverKey]*Server
	unauthenticated map[*net.UnixConn]struct{}
}

// A serverKey is the hash of a proof, so that the time of a lookup tells nothing of the proof.
type serverKey struct {
	by   route
	hash [sha256.Size]byte
}

func keyOf(by route, proof [sha256.Size]byte) serverKey {
	return serverKey{by, sha256.Sum256(proof[:])}
}

// listenerIn is called under mu. The caller adds a server.
func listenerIn(dir socketdir.Dir) (*listener, error) {
	if l := listeners[dir]; l != nil {
		return l, nil
	}
	l := &listener{dir: dir, servers: make(map[serverKey]*Server), unauthenticated: make(map[*net.UnixConn]struct{})}
	rand.Read(l.id[:])
	abstract, err := clofork.Listen(net.ListenConfig{}, "unix", l.id.abstract())
	if err != nil {
		return nil, err
	}
	l.sockets = append(l.sockets, abstract)
	if dir != "" {
		inDir, err := dir.Listen(l.id.inDir())
		if err != nil {
			return nil, errors.Join(err, abstract.Close())
		}
		l.sockets = append(l.sockets, inDir)
	}
	for by, socket := range l.sockets {
		l.accepting.Go(func() { l.accept(route(by), socket) })
	}
	listeners[dir] = l
	return l, nil
}

// add is called under mu.
func (l *listener) add(s *Server) {
	for by := range route(len(l.sockets)) {
		l.servers[keyOf(by, s.Token.proof(by))] = s
	}
}

// remove is called under mu. If that closes the listener, the caller waits for accepting once it has unlocked.
func (l *listener) remove(s *Server) (closed bool) {
	for by := range route(len(l.sockets)) {
		delete(l.servers, keyOf(by, s.Token.proof(by)))
	}
	if len(l.servers) > 0 {
		return false
	}
	delete(listeners, l.dir)
	for _, socket := range l.sockets {
		_ = socket.Close()
	}
	for conn := range l.unauthenticated {
		_ = conn.Close()
	}
	return true
}

func (l *listener) accept(by route, socket net.Listener) {
	for {
		accepted, err := socket.Accept()
		switch conn, _ := accepted.(*net.UnixConn); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // descriptors have run out
			time.Sleep(acceptPause)
		case l.track(conn):
			l.accepting.Add(1)
			go func() {
				s := l.authenticate(by, conn)
				l.accepting.Done()
				if s != nil {
					s.serve(conn)
				}
			}()
		default:
			_ = conn.Close()
		}
	}
}

func (l *listener) track(conn *net.UnixConn) bool {
	mu.Lock()
	defer mu.Unlock()
	if len(l.servers) == 0 || len(l.unauthenticated) == maxUnauthenticated || !reserveConn() {
		return false
	}
	l.unauthenticated[conn] = struct{}{}
	return true
}

// authenticate makes the client a holder of the server whose proof it sends. Otherwise it closes it, and returns nil.
func (l *listener) authenticate(by route, conn *net.UnixConn) *Server {
	var said greeting
	err := conn.SetReadDeadline(time.Now().Add(authTimeout))
	if err == nil {
		err = binary.Read(conn, binary.LittleEndian, &said)
	}
	err = errors.Join(err, conn.SetReadDeadline(time.Time{}))

	mu.Lock()
	defer mu.Unlock()
	delete(l.unauthenticated, conn)
	s := l.servers[keyOf(by, said.Proof)]
	if err != nil || s == nil {
		closeConn(conn)
		return nil
	}
	s.holders[conn] = said.Process
	s.serving.Add(1)
	return s
}

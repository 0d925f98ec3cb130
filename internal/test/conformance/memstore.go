package conformance

import (
	"bytes"
	"io"
	"sync"
	"testing"
)

// A MemoryStore is a plain store, which holds as much of its size as has been written.
type MemoryStore struct {
	size int64
	// before runs at the start of each read and write, which fails with its error.
	before func() error
	// most returns how many bytes one call moves, when it is asked for n.
	most func(n int) int

	mu      sync.Mutex
	content []byte
	closes  int
}

func storeOf(content []byte) *MemoryStore {
	return &MemoryStore{
		size: int64(len(content)), content: content,
		before: func() error { return nil }, most: func(n int) int { return n },
	}
}

// BlockedStore returns a store that does not answer until it is unblocked, or the test ends.
func BlockedStore(t *testing.T, size int) (s *MemoryStore, entered <-chan struct{}, unblock func()) {
	s, calls, release := storeOf(make([]byte, size)), make(chan struct{}, 256), make(chan struct{})
	s.before = func() error {
		select {
		case <-release:
		case calls <- struct{}{}:
			<-release
		}
		return nil
	}
	unblock = sync.OnceFunc(func() { close(release) })
	t.Cleanup(unblock)
	return s, calls, unblock
}

// Size returns the extent that may be addressed.
func (s *MemoryStore) Size() int64 { return s.size }

// ReadAt reads what has been written.
func (s *MemoryStore) ReadAt(p []byte, off int64) (int, error) {
	return s.call(p, func(p []byte) (int, error) { return bytes.NewReader(s.content).ReadAt(p, off) })
}

// WriteAt extends the store as needed.
func (s *MemoryStore) WriteAt(p []byte, off int64) (int, error) {
	return s.call(p, func(p []byte) (int, error) {
		s.content = append(s.content, make([]byte, max(int(off)+len(p)-len(s.content), 0))...)
		return copy(s.content[off:], p), nil
	})
}

func (s *MemoryStore) call(p []byte, move func([]byte) (int, error)) (int, error) {
	if err := s.before(); err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closes > 0 {
		return 0, io.ErrClosedPipe
	}
	return move(p[:s.most(len(p))])
}

// Close makes later calls fail.
func (s *MemoryStore) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closes++
	return nil
}

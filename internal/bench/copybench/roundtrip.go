package copybench

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const lineFileSize = 4096

// bounceSocket makes count round trips of 8 bytes. The side that leads sends
// first.
func bounceSocket(conn net.Conn, count int, leads bool) error {
	word := make([]byte, 8)
	for step := range 2 * count {
		var err error
		if (step%2 == 0) == leads {
			_, err = conn.Write(word)
		} else {
			_, err = io.ReadFull(conn, word)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A cacheLine is a counter in memory that both processes map.
type cacheLine struct {
	mapping []byte
	steps   uint64 // so far, by both
}

func mapCacheLine(file *os.File) (*cacheLine, error) {
	mapping, err := unix.Mmap(int(file.Fd()), 0, lineFileSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return &cacheLine{mapping: mapping}, nil
}

func (l *cacheLine) unmap() error { return os.NewSyscallError("munmap", unix.Munmap(l.mapping)) }

// bounce makes count round trips, spinning. The side that leads counts first.
func (l *cacheLine) bounce(count int, leads bool) error {
	counter := (*atomic.Uint64)(unsafe.Pointer(&l.mapping[0]))
	deadline := time.Now().Add(10 * time.Second)
	for range count {
		awaited := l.steps + 1
		if leads {
			counter.Store(awaited)
			awaited++
		}
		for spins := 1; counter.Load() < awaited; spins++ {
			if spins%(1<<16) == 0 && time.Now().After(deadline) {
				return errors.New("the line round trip is not getting through: it needs a free core for each process")
			}
		}
		l.steps += 2
		if !leads {
			counter.Store(l.steps)
		}
	}
	return nil
}

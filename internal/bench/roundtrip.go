package bench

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

// bounceSocket makes count round trips of 8 bytes. The side that serves sends first.
func bounceSocket(conn net.Conn, count int, serves bool) error {
	word := make([]byte, 8)
	for turn := range 2 * count {
		var err error
		if (turn%2 == 0) == serves {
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

// A line is a counter in memory that both processes map.
type line struct {
	mapping []byte
	turns   uint64 // taken so far, by both
}

func mapLine(file *os.File) (*line, error) {
	mapping, err := unix.Mmap(int(file.Fd()), 0, lineFileSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return &line{mapping: mapping}, nil
}

func (l *line) unmap() error { return os.NewSyscallError("munmap", unix.Munmap(l.mapping)) }

// bounce makes count round trips, spinning. The side that serves counts first.
func (l *line) bounce(count int, serves bool) error {
	counter := (*atomic.Uint64)(unsafe.Pointer(&l.mapping[0]))
	deadline := time.Now().Add(10 * time.Second)
	for range count {
		awaited := l.turns + 1
		if serves {
			counter.Store(awaited)
			awaited++
		}
		for spins := 1; counter.Load() < awaited; spins++ {
			if spins%(1<<16) == 0 && time.Now().After(deadline) {
				return errors.New("the line round trip is not getting through: it needs a free core for each process")
			}
		}
		l.turns += 2
		if !serves {
			counter.Store(l.turns)
		}
	}
	return nil
}

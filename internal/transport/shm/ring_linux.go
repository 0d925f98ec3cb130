package shm

import (
	"errors"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/memfd"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	probeSize = 8
	cellCount = 128
	// cellRoom is the bytes of head and body that fit in a cell, so that a small frame costs the
	// transfer of one or two cache lines.
	cellRoom = 112
	// dataStart is a multiple of every page size, so that the data's pages can be given back.
	dataStart = 64 << 10

	lineSize = 64
	pageSize = 4096

	// The producer chooses the size of its data area. The least must hold the largest frame. Ours mostly uses only its start,
	// which holds four chunks with their heads and stays in the cache. The rest is for when the cores are contended.
	usualSize   = 2208 << 10
	dataSize    = 8 * usualSize
	minDataSize = wire.MaxHead + wire.MaxBody + pageSize
	maxDataSize = 64 << 20
)

// What the consumer wants to be woken for.
const (
	wakeForNothing = iota
	wakeForUrgent
	wakeForAll
)

// control is the start of a ring. Each word has a pair of cache lines to itself, since processors
// fetch lines in pairs.
type control struct {
	probe [probeSize]byte
	// revoked is set by the producer, once.
	revoked atomic.Uint32
	// maxLanes is the producer's limit for the link, and offered counts the lanes that it has offered. These two are used
	// only in the first lane.
	maxLanes, offered atomic.Uint32
	_                 [108]byte
	// consumed counts the frames that the consumer is done with.
	consumed atomic.Uint32
	_        [124]byte
	// wakeFor is set by the consumer, and cleared by the producer when it rings.
	wakeFor atomic.Uint32
	_       [124]byte
	// wantsRoom is set by the producer, and cleared by the consumer when it rings.
	wantsRoom atomic.Uint32
	_         [124]byte

	cells [cellCount]cell
}

// A cell announces one frame. The frame is its body and then its head, in the cell if they fit. Otherwise the body is at
// offset in the data area, and the head is in the cell if it fits alone, or else behind the body.
type cell struct {
	stamp    atomic.Uint32 // the frame's number, from 1; written last
	headSize uint32
	bodySize uint32
	offset   uint32
	inline   [cellRoom]byte
}

const (
	// headRoom leaves the end of a cell to its count of ready bytes.
	headRoom = cellRoom - 4
	// stepwise marks the offset of a body that is announced before it is whole.
	stepwise = 1
	// spoiled marks the last count of such a body, if the producer's memory has faulted.
	spoiled = 1 << 31
)

// ready counts the bytes of a stepwise body that are in the data area.
func (c *cell) ready() *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&c.inline[headRoom])) }

// A ring is one direction of a lane. The peer can write to all of it at any time, so a value that is
// read from it is read once, and checked before it is used.
type ring struct {
	mapping []byte
	control *control
	data    []byte
}

func createRing() (fd int, err error) {
	fd, err = memfd.Create("ferry-ring", dataStart+dataSize)
	if err != nil {
		return -1, err
	}
	if err := memfd.Seal(fd, 0); err != nil {
		memfd.Close(fd)
		return -1, err
	}
	return fd, nil
}

func mapRing(fd int) (ring, error) {
	size, err := memfd.Size(fd)
	switch {
	case errors.Is(err, memfd.ErrUnsealed):
		return ring{}, wire.Violation("the ring is not a sealed memfd")
	case err != nil:
		return ring{}, err
	case size-dataStart < minDataSize || size-dataStart > maxDataSize:
		return ring{}, wire.Violation("a ring of %d bytes", size)
	}
	mapping, err := unix.Mmap(fd, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return ring{}, os.NewSyscallError("mmap", err)
	}
	return ring{mapping, (*control)(unsafe.Pointer(&mapping[0])), mapping[dataStart:]}, nil
}

func (r *ring) unmap() {
	if r.mapping != nil {
		_ = unix.Munmap(r.mapping)
	}
	*r = ring{}
}

package shm

import (
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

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

	// The producer chooses the size of its data area, and ours holds four chunks with their heads. The
	// least must hold the largest frame.
	dataSize    = 2208 << 10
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
	_     [120]byte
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

// A cell announces one frame. The frame is its body and then its head, in the cell if they fit and
// otherwise at offset in the data area.
type cell struct {
	stamp    atomic.Uint32 // the frame's number, from 1; written last
	headSize uint32
	bodySize uint32
	offset   uint32
	inline   [cellRoom]byte
}

// A ring is one direction of a lane. The peer can write to all of it at any time, so a value that is
// read from it is read once, and checked before it is used.
type ring struct {
	mapping []byte
	control *control
	data    []byte
}

// createRing returns a sparse memfd, whose pages are made when they are first used.
func createRing() (fd int, err error) {
	fd, err = unix.MemfdCreate("ferry-ring", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return -1, os.NewSyscallError("memfd_create", err)
	}
	err = os.NewSyscallError("ftruncate", unix.Ftruncate(fd, dataStart+dataSize))
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
		err = os.NewSyscallError("sealing a memfd", err)
	}
	if err != nil {
		closeAll(fd)
		return -1, err
	}
	return fd, nil
}

// mapRing refuses a file whose pages the peer could take away, since touching one would be a SIGBUS:
// one that can shrink, or one on huge pages, which can run out.
func mapRing(fd int) (ring, error) {
	var filesystem unix.Statfs_t
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || seals&unix.F_SEAL_SHRINK == 0 || unix.Fstatfs(fd, &filesystem) != nil || filesystem.Type != unix.TMPFS_MAGIC {
		return ring{}, wire.Violation("the ring is not a sealed memfd")
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return ring{}, os.NewSyscallError("fstat", err)
	}
	if size := stat.Size - dataStart; size < minDataSize || size > maxDataSize {
		return ring{}, wire.Violation("a ring of %d bytes", stat.Size)
	}
	mapping, err := unix.Mmap(fd, 0, int(stat.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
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

package uring

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// depth is the most operations that a ring has in flight. The completion queue is twice as long, so it
	// cannot overflow.
	depth = 128
	// minDepth is the fewest, however many rings are active.
	minDepth = 32
)

var activeRings atomic.Int32

// maxInFlight divides the depth among the rings. What a device's queue has no room for is handed to the kernel's
// worker threads, which costs more than it gains.
func maxInFlight() int { return max(depth/int(activeRings.Load()), minDepth) }

type ring struct {
	fd             int
	queues, sqes   []byte // the two mappings
	sqHead, sqTail *atomic.Uint32
	cqHead, cqTail *atomic.Uint32
	submissions    *[depth]submission
	completions    *[2 * depth]completion

	vectors   []unix.Iovec
	idleSince time.Duration
}

func newRing() (*ring, error) {
	// Without this flag, which needs Linux 5.19, each completion interrupts the submitting thread.
	fd, p, err := setUp(setupCoopTaskrun)
	if errors.Is(err, unix.EINVAL) {
		fd, p, err = setUp(0)
	}
	if err != nil {
		return nil, err
	}
	r := &ring{fd: fd}
	if err := r.mapQueues(&p); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func setUp(flags uint32) (int, params, error) {
	p := params{flags: flags}
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, depth, uintptr(unsafe.Pointer(&p)), 0)
	if errno != 0 {
		return -1, p, os.NewSyscallError("io_uring_setup", errno)
	}
	return int(fd), p, nil
}

func (r *ring) mapQueues(p *params) (err error) {
	if p.features&featSingleMmap == 0 {
		return errors.New("io_uring is older than that of Linux 5.4")
	}
	const access, flags = unix.PROT_READ | unix.PROT_WRITE, unix.MAP_SHARED | unix.MAP_POPULATE
	size := max(p.sq.array+4*depth, p.cq.cqes+uint32(unsafe.Sizeof(*r.completions)))
	r.queues, err = unix.Mmap(r.fd, offSQRing, int(size), access, flags)
	if err == nil {
		r.sqes, err = unix.Mmap(r.fd, offSQEs, int(unsafe.Sizeof(*r.submissions)), access, flags)
	}
	if err != nil {
		return os.NewSyscallError("mmap of an io_uring", err)
	}
	r.sqHead, r.sqTail = at[atomic.Uint32](r.queues, p.sq.head), at[atomic.Uint32](r.queues, p.sq.tail)
	r.cqHead, r.cqTail = at[atomic.Uint32](r.queues, p.cq.head), at[atomic.Uint32](r.queues, p.cq.tail)
	r.submissions, r.completions = at[[depth]submission](r.sqes, 0), at[[2 * depth]completion](r.queues, p.cq.cqes)
	order := at[[depth]uint32](r.queues, p.sq.array)
	for i := range order {
		order[i] = uint32(i)
	}
	return nil
}

func at[T any](mapping []byte, off uint32) *T { return (*T)(unsafe.Pointer(&mapping[off])) }

func (r *ring) close() {
	_, _, _ = unix.Munmap(r.sqes), unix.Munmap(r.queues), unix.Close(r.fd)
}

func (r *ring) execute(write bool, ops []Op) error {
	// The kernel finishes an operation on the thread that submitted it, so that thread must be the one to wait.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	vectors := r.describe(ops)
	defer clear(r.vectors)
	activeRings.Add(1)
	defer activeRings.Add(-1)

	for queued, pending := 0, 0; queued < len(ops) || pending > 0; pending -= r.reap(ops) {
		for most := maxInFlight(); queued < len(ops) && pending < most; queued, pending = queued+1, pending+1 {
			n := len(ops[queued].Vector)
			r.queue(write, &ops[queued], queued, vectors[:n])
			vectors = vectors[n:]
		}
		awaited := pending
		if queued < len(ops) {
			awaited = 1
		}
		if err := r.enter(awaited); err != nil {
			r.drain(ops, pending-r.unsubmitted())
			return err
		}
	}
	return nil
}

// describe returns the vectors of all the operations, end to end. They are what keeps the memory alive.
func (r *ring) describe(ops []Op) []unix.Iovec {
	r.vectors = slices.Grow(r.vectors[:0], len(ops))
	for i := range ops {
		for _, piece := range ops[i].Vector {
			v := unix.Iovec{Base: &piece[0]}
			v.SetLen(len(piece))
			r.vectors = append(r.vectors, v)
		}
	}
	return r.vectors
}

func (r *ring) queue(write bool, op *Op, index int, vector []unix.Iovec) {
	s := submission{
		opcode: opReadv, fd: int32(op.FD), off: uint64(op.Off), userData: uint64(index),
		addr: uint64(uintptr(unsafe.Pointer(&vector[0]))), len: uint32(len(vector)),
	}
	if write {
		s.opcode = opWritev
	}
	tail := r.sqTail.Load()
	r.submissions[tail%depth] = s
	r.sqTail.Store(tail + 1)
}

func (r *ring) unsubmitted() int { return int(r.sqTail.Load() - r.sqHead.Load()) }

// enter submits what is queued, and waits for some completions. It may return before they have come.
func (r *ring) enter(awaited int) error {
	_, _, errno := unix.Syscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(r.unsubmitted()), uintptr(awaited), enterGetEvents, 0, 0)
	if errno != 0 && errno != unix.EINTR {
		return os.NewSyscallError("io_uring_enter", errno)
	}
	return nil
}

func (r *ring) reap(ops []Op) int {
	head, tail := r.cqHead.Load(), r.cqTail.Load()
	for i := head; i != tail; i++ {
		c := &r.completions[i%(2*depth)]
		ops[c.userData].Result = int(c.res)
	}
	r.cqHead.Store(tail)
	return int(tail - head)
}

// drain waits for what is in flight on a ring that cannot be entered, since the kernel still has its
// memory. Completions are posted whenever this thread returns from a system call.
func (r *ring) drain(ops []Op, inFlight int) {
	for inFlight -= r.reap(ops); inFlight > 0; inFlight -= r.reap(ops) {
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 100_000}, nil)
	}
}

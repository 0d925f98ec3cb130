package copybench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// A request of up to a cache line is all latency, so it is compared with a
	// round trip.
	maxLatencyBytes = 64

	lineTrips   = 200_000
	socketTrips = 3_000
)

func (p *Processes) baselineFor(sh shape) baseline {
	shared := p.peers[0].Path() == "shm"
	// Two spinning processes need a core each, and without one Ferry does not spin either.
	canSpin := runtime.GOMAXPROCS(0) > 1 && runtime.NumCPU() > 1
	switch small := sh.bytes() <= maxLatencyBytes; {
	case small && shared && canSpin:
		return p.roundTrip("line round trip", echoLine, lineTrips, func(count int) error { return p.line.bounce(count, true) })
	case small:
		return p.roundTrip("socket round trip", echoSocket, socketTrips, func(count int) error { return bounceSocket(p.socket, count, true) })
	case shared:
		return baseline{name: "plain copy", run: p.plainCopy}
	default:
		return baseline{name: "plain socket", run: p.plainSocket}
	}
}

// commandTarget returns once the target is ready. A run with a baseline has
// only one.
func (p *Processes) commandTarget(cmd command) error {
	if err := p.team.Send(1, cmd); err != nil {
		return err
	}
	return p.team.Receive(1, new(reply))
}

func (p *Processes) roundTrip(name string, echo commandKind, trips int, bounce func(count int) error) baseline {
	return baseline{name, true, func(context.Context, baselineRound) (cost, error) {
		untimed := trips / 10
		if err := p.commandTarget(command{Kind: echo, Count: untimed + trips}); err != nil {
			return cost{}, err
		}
		if err := bounce(untimed); err != nil {
			return cost{}, err
		}
		return p.timeWithTarget(trips, func() error { return bounce(trips) })
	}}
}

// plainCopy is one goroutine calling copy, between two pools of this process.
func (p *Processes) plainCopy(_ context.Context, t baselineRound) (_ cost, err error) {
	if p.secondPool.Region == nil {
		p.secondPool, err = newPool(p.agent, p.config, 0, p.config.initiatorOf(0))
		if err != nil {
			return cost{}, err
		}
	}
	to, from, size := p.secondPool.Bytes(), p.pools[0].Bytes(), t.Shape.Block
	var toBlocks, fromBlocks [][]int
	for request := range t.Distinct {
		toBlocks, fromBlocks = append(toBlocks, t.blocks(destination, request)), append(fromBlocks, t.blocks(source, request))
	}
	runtime.GC()
	return timeEach(t.count, func() error {
		for i := range t.count {
			sources := fromBlocks[i%t.Distinct]
			for j, block := range toBlocks[i%t.Distinct] {
				copy(to[block*size:][:size], from[sources[j]*size:])
			}
		}
		return nil
	})
}

// plainSocket moves the blocks between the same pools as Ferry does, in the same direction.
func (p *Processes) plainSocket(_ context.Context, t baselineRound) (cost, error) {
	mine, theirs := command{Kind: receiveBlocks, Plan: t.plan, Count: t.count}, command{Kind: sendBlocks, Plan: t.plan, Count: t.count}
	if p.config.writes() {
		mine, theirs = theirs, mine
	}
	stream := newBlockStream(p.socket, p.pools[0].Bytes(), mine)
	runtime.GC()
	if err := p.commandTarget(theirs); err != nil {
		return cost{}, err
	}
	return p.timeWithTarget(t.count, stream.lead)
}

func timeEach(count int, work func() error) (cost, error) {
	cpu, start := cpuTime(), time.Now()
	err := work()
	return costOfEach(count, time.Since(start), cpuTime()-cpu), err
}

// timeWithTarget follows commandTarget, and adds the target's CPU time.
func (p *Processes) timeWithTarget(count int, work func() error) (cost, error) {
	each, err := timeEach(count, work)
	var theirs reply
	if err == nil {
		err = p.team.Receive(1, &theirs)
	}
	each.cpu += float64(theirs.CPU) / float64(count)
	return each, err
}

// inheritedFiles are one process's ends of the baselines. The target gets its
// own as descriptors 3 and 4, so nothing listens for it and nothing is left on
// disk.
type inheritedFiles struct {
	socket, line *os.File
}

func (i inheritedFiles) close() {
	_ = i.socket.Close()
	_ = i.line.Close()
}

// newInheritedFiles returns the two ends of a loopback connection, each with
// the same unlinked file.
func newInheritedFiles() (mine, theirs inheritedFiles, err error) {
	defer func() {
		if err != nil {
			mine.close()
			theirs.close()
		}
	}()
	mine.line, err = os.CreateTemp("", "ferry-line-")
	if err != nil {
		return mine, theirs, fmt.Errorf("the baseline needs a file in TMPDIR: %w", err)
	}
	theirs.line = mine.line
	if err := errors.Join(os.Remove(mine.line.Name()), mine.line.Truncate(lineFileSize)); err != nil {
		return mine, theirs, err
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return mine, theirs, err
	}
	defer listener.Close()
	mine.socket, err = fileOf(net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr)))
	if err == nil {
		theirs.socket, err = fileOf(listener.AcceptTCP())
	}
	return mine, theirs, err
}

func fileOf(conn *net.TCPConn, err error) (*os.File, error) {
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.File()
}

// baselineEnds are inheritedFiles, ready for use.
type baselineEnds struct {
	socket *net.TCPConn
	line   *cacheLine
}

// inherit leaves the files open. Call close even if it fails.
func (e *baselineEnds) inherit(files inheritedFiles) error {
	conn, err := net.FileConn(files.socket)
	if err != nil {
		return err
	}
	e.socket = conn.(*net.TCPConn)
	e.line, err = mapCacheLine(files.line)
	return err
}

func (e *baselineEnds) joinBaseline(cmd command, pool []byte) (timed func() error) {
	if e.socket == nil {
		return nil
	}
	switch cmd.Kind {
	case sendBlocks, receiveBlocks:
		return newBlockStream(e.socket, pool, cmd).follow
	case echoSocket:
		return func() error { return bounceSocket(e.socket, cmd.Count, false) }
	case echoLine:
		return func() error { return e.line.bounce(cmd.Count, false) }
	}
	return nil
}

func (e *baselineEnds) close() error {
	if e.socket != nil {
		_ = e.socket.Close() // an interruption may have closed it already
	}
	if e.line == nil {
		return nil
	}
	return e.line.unmap()
}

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

// maxVectors is the kernel's limit for one call.
const maxVectors = 1024

// A blockStream is one end of the plain socket baseline: writev or readv on the blocks of each request,
// with no framing and no wait between requests.
type blockStream struct {
	conn     *net.TCPConn
	sends    bool
	requests [][]syscall.Iovec
	count    int
}

func newBlockStream(conn *net.TCPConn, pool []byte, cmd command) *blockStream {
	s := &blockStream{conn: conn, sends: cmd.Kind == sendBlocks, count: cmd.Count}
	end := destination
	if s.sends {
		end = source
	}
	for request := range cmd.Plan.Distinct {
		vectors := make([]syscall.Iovec, cmd.Plan.Shape.Batch)
		for i, block := range cmd.Plan.blocks(end, request) {
			vectors[i].Base = &pool[block*cmd.Plan.Shape.Block]
			vectors[i].SetLen(cmd.Plan.Shape.Block)
		}
		s.requests = append(s.requests, vectors)
	}
	return s
}

// lead is the initiator's part, and follow the target's. One byte from the receiver either starts the
// stream or confirms its end, so that the initiator's clock covers all of it.
func (s *blockStream) lead() error {
	if s.sends {
		return inOrder(s.move, s.awaitByte)
	}
	return inOrder(s.sendByte, s.move)
}

func (s *blockStream) follow() error {
	if s.sends {
		return inOrder(s.awaitByte, s.move)
	}
	return inOrder(s.move, s.sendByte)
}

func inOrder(first, second func() error) error {
	if err := first(); err != nil {
		return err
	}
	return second()
}

func (s *blockStream) sendByte() error {
	_, err := s.conn.Write([]byte{0})
	return err
}

func (s *blockStream) awaitByte() error {
	_, err := io.ReadFull(s.conn, []byte{0})
	return err
}

func (s *blockStream) move() error {
	raw, err := s.conn.SyscallConn()
	if err != nil {
		return err
	}
	whenReady, call := raw.Read, uintptr(syscall.SYS_READV)
	if s.sends {
		whenReady, call = raw.Write, syscall.SYS_WRITEV
	}
	var (
		vectors []syscall.Iovec
		skip    uint64 // bytes of the first that are done
		moved   uintptr
		errno   syscall.Errno
	)
	attempt := func(fd uintptr) bool {
		whole := vectors[0]
		vectors[0] = syscall.Iovec{Base: (*byte)(unsafe.Add(unsafe.Pointer(whole.Base), skip)), Len: whole.Len - skip}
		moved, _, errno = syscall.Syscall(call, fd, uintptr(unsafe.Pointer(&vectors[0])), uintptr(min(len(vectors), maxVectors)))
		vectors[0] = whole
		return errno != syscall.EAGAIN
	}
	for i := range s.count {
		for vectors = s.requests[i%len(s.requests)]; len(vectors) > 0; {
			switch err := whenReady(attempt); {
			case err != nil:
				return err
			case errno == syscall.EINTR:
			case errno != 0:
				return os.NewSyscallError("the plain socket", errno)
			case moved == 0:
				return io.ErrUnexpectedEOF
			default:
				size := vectors[0].Len
				skip += uint64(moved)
				vectors, skip = vectors[skip/size:], skip%size
			}
		}
	}
	return nil
}

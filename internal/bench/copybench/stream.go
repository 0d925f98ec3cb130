package copybench

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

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

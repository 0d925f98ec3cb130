package gusli

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memfd"
)

// client/ferry-gusli.cpp has these too. A change to them, or to a message, needs a new protocol.
const (
	program    = "ferry-gusli"
	protocol   = "1"
	bufferSize = 8 << 20
	maxBlock   = 1 << 20
	maxBatch   = 512
)

// A request is whole blocks of the device, and their place in the buffer.
type request struct{ device, buffer, length int64 }

// A client is the child process that runs GUSLI's library.
type client struct {
	block, size int64
	buffer      []byte // the server maps it too
	timeout     time.Duration

	command *exec.Cmd
	log     tail
	exited  chan struct{}
	failure atomic.Pointer[error]

	mu      sync.Mutex // for one batch at a time
	socket  *net.UnixConn
	message []byte
}

func startClient(address, id string, opts Options) (*client, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return nil, errs.New(errs.ErrNotFound, "it needs the program %s, which docs/guides/gusli.md says how to compile: %w", program, err)
	}
	c := &client{timeout: opts.Timeout, exited: make(chan struct{})}
	patience := min(opts.Timeout/time.Second+2, math.MaxInt32)
	c.command = exec.Command(path, protocol, address, id, opts.ClientName, fmt.Sprint(min(opts.MaxRequests, maxBatch)), fmt.Sprint(int(patience)))
	c.command.Env = append(os.Environ(), "GUSLI_COOKIE="+opts.Cookie) // other users can read arguments
	c.command.Stderr = &c.log
	c.command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C must not end it while the server owes it a reply
	if err := c.spawn(); err != nil {
		return nil, err
	}
	if err := c.receiveHello(); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *client) spawn() error {
	syscall.ForkLock.RLock()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(ends[0])
		unix.CloseOnExec(ends[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), program), os.NewFile(uintptr(ends[1]), program)
	defer func() { _, _ = ours.Close(), theirs.Close() }() // the connection and the child have their own
	socket, err := net.FileConn(ours)
	if err != nil {
		return err
	}
	c.socket, c.command.Stdin = socket.(*net.UnixConn), theirs
	if err := c.command.Start(); err != nil {
		return errors.Join(err, socket.Close())
	}
	go func() {
		_ = c.command.Wait() // ProcessState has it
		close(c.exited)
	}()
	return nil
}

func (c *client) receiveHello() error {
	var hello [16]byte
	_ = c.socket.SetDeadline(time.Now().Add(c.timeout)) // it is open
	fd, err := memfd.Receive(c.socket, hello[:])
	if err != nil {
		return c.fail(err)
	}
	defer memfd.Close(fd)
	block, blocks := binary.NativeEndian.Uint64(hello[:]), binary.NativeEndian.Uint64(hello[8:])
	if block == 0 || maxBlock%block != 0 || blocks > math.MaxInt64/block {
		return errs.New(errs.ErrLimit, "the device has %d blocks of %d bytes", blocks, block)
	}
	c.block, c.size = int64(block), int64(block*blocks)
	c.buffer, err = unix.Mmap(fd, 0, bufferSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return os.NewSyscallError("mmap", err)
}

// do returns once the server has finished with the requests, or the client is lost.
func (c *client) do(write bool, requests []request) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.lost(); err != nil {
		return err
	}
	c.message = appendWords(c.message[:0], 0, int64(len(requests)))
	if write {
		binary.NativeEndian.PutUint64(c.message, 1)
	}
	for _, r := range requests {
		c.message = appendWords(c.message, r.device, r.buffer, r.length)
	}
	_ = c.socket.SetDeadline(time.Now().Add(c.timeout)) // it is open
	_, err := c.socket.Write(c.message)
	if err == nil {
		_, err = io.ReadFull(c.socket, c.message[:8])
	}
	if err != nil {
		return c.fail(err)
	}
	if status := int64(binary.NativeEndian.Uint64(c.message)); status != 0 {
		return fmt.Errorf("the server failed a request, with GUSLI's status %d%s", status, statusNames[status])
	}
	return nil
}

var statusNames = map[int64]string{
	-10: " (E_CANCELED_BY_CALLER)", -11: " (E_INTERNAL_FAULT)", -12: " (E_THROTTLE_RETRY_LATER)",
	-13: " (E_PERM_FAIL_NO_RETRY)", -14: " (E_INVAL_PARAMS)", -15: " (E_BACKEND_FAULT)",
}

func appendWords(message []byte, words ...int64) []byte {
	for _, word := range words {
		message = binary.NativeEndian.AppendUint64(message, uint64(word))
	}
	return message
}

// fail ends the process after an error on its socket, and records the cause.
func (c *client) fail(onSocket error) error {
	_ = c.command.Process.Kill() // it may have exited
	<-c.exited
	var err error
	if errors.Is(onSocket, os.ErrDeadlineExceeded) {
		err = errs.New(errs.ErrPeerLost, "the server did not answer within %v", c.timeout)
	} else {
		err = errs.New(errs.ErrPeerLost, "%s", c.whyExited())
	}
	c.failure.Store(&err)
	return err
}

func (c *client) whyExited() string {
	state := c.command.ProcessState
	if state != nil {
		// These are how the library ends when it has lost its server.
		switch state.Sys().(syscall.WaitStatus).Signal() {
		case unix.SIGPIPE, unix.SIGABRT, unix.SIGSEGV:
			return fmt.Sprintf("the server has gone or refused the client (%s ended by %v)", program, state)
		}
	}
	if line := c.log.lastLine(); strings.HasPrefix(line, program+": ") {
		return strings.TrimPrefix(line, program+": ")
	} else if line != "" {
		return fmt.Sprintf("%s ended by %v, after %q", program, state, line)
	}
	return fmt.Sprintf("%s ended by %v", program, state)
}

// lost returns why no request can succeed, or nil.
func (c *client) lost() error {
	if failure := c.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// close gives the process time to disconnect. Every request has had its result, so nothing here is an error.
func (c *client) close() {
	_ = c.socket.Close()
	select {
	case <-c.exited:
	case <-time.After(c.timeout):
		_ = c.command.Process.Kill()
		<-c.exited
	}
	if c.buffer != nil {
		_ = unix.Munmap(c.buffer)
	}
}

// A tail keeps the end of a process's output, to be read once that has exited.
type tail struct{ text []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-1024):]
	return len(p), nil
}

func (t *tail) lastLine() string {
	text := bytes.TrimSpace(t.text)
	return string(text[bytes.LastIndexByte(text, '\n')+1:])
}

package launch

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"reflect"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// An output merges what the ranks print. It has one console if both streams lead to one place, which keeps
// each rank's lines in order.
type output struct {
	stdout, stderr *console // nil to discard
	label          bool
}

func newOutput(stdout, stderr io.Writer, label bool, fail func(error)) *output {
	o := &output{newConsole(stdout, fail), newConsole(stderr, fail), label}
	if sameDestination(stdout, stderr) {
		o.stderr = o.stdout
	}
	return o
}

func sameDestination(a, b io.Writer) bool {
	fileA, _ := a.(*os.File)
	fileB, _ := b.(*os.File)
	infoA, errA := fileA.Stat()
	infoB, errB := fileB.Stat()
	if errA == nil && errB == nil {
		return os.SameFile(infoA, infoB)
	}
	return reflect.ValueOf(a).Comparable() && a == b
}

// attach gives a command its pipes. The caller drains the relays, even after an error.
func (o *output) attach(rank int, command *exec.Cmd) (started relays, err error) {
	var label string
	if o.label {
		label = fmt.Sprintf("[%d] ", rank)
	}
	pipeTo := func(c *console) (io.Writer, error) {
		if c == nil {
			return nil, nil
		}
		return started.add(func(text []byte) { c.print(rank, label, text) })
	}
	command.Stdout, err = pipeTo(o.stdout)
	command.Stderr = command.Stdout
	if err == nil && o.stderr != o.stdout {
		command.Stderr, err = pipeTo(o.stderr)
	}
	return started, err
}

// finish ends an open line, unless the output is meant to be the ranks' bytes as they are.
func (o *output) finish() {
	for _, c := range []*console{o.stdout, o.stderr} {
		if c != nil && o.label {
			c.print(nobody, "", nil)
		}
	}
}

const nobody = -1

// A console is one destination, on which no two ranks share a line.
type console struct {
	fail func(error)

	mu      sync.Mutex
	to      io.Writer
	midLine int // the rank whose line has not ended, or nobody
	scratch []byte
}

func newConsole(to io.Writer, fail func(error)) *console {
	if to == nil {
		return nil
	}
	return &console{fail: fail, to: to, midLine: nobody}
}

func (c *console) print(rank int, label string, text []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.scratch = c.scratch[:0]
	if c.midLine != nobody && c.midLine != rank {
		c.scratch, c.midLine = append(c.scratch, '\n'), nobody
	}
	for line := range bytes.Lines(text) {
		if c.midLine == nobody {
			c.scratch = append(c.scratch, label...)
		}
		c.scratch, c.midLine = append(c.scratch, line...), rank
		if line[len(line)-1] == '\n' {
			c.midLine = nobody
		}
	}
	if len(c.scratch) == 0 {
		return
	}
	if _, err := c.to.Write(c.scratch); err != nil {
		c.fail(fmt.Errorf("cannot pass on the ranks' output: %w", err))
		c.to = io.Discard // so that no rank blocks on its way out
	}
}

const (
	// maxLine is how much of a line is held back for its end.
	maxLine = 64 << 10
	// maxPipe is the most that an ordinary process can make a pipe hold.
	maxPipe = 1 << 20
)

// A relay passes on what a rank writes to a pipe.
type relay struct {
	writeEnd, readEnd *os.File
	drained           int
	done              chan struct{}
}

type relays []*relay

// add returns the write end of a new relay's pipe.
func (all *relays) add(deliver func([]byte)) (io.Writer, error) {
	readEnd, writeEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	r := &relay{writeEnd: writeEnd, readEnd: readEnd, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		lines := bufio.NewScanner(r)
		lines.Buffer(nil, maxLine)
		for lines.Split(wholeLines); lines.Scan(); {
			deliver(lines.Bytes())
		}
	}()
	*all = append(*all, r)
	return writeEnd, nil
}

// wholeLines takes all that have come. It takes part of one only if that is the last, or too long.
func wholeLines(data []byte, atEOF bool) (int, []byte, error) {
	end := bytes.LastIndexByte(data, '\n') + 1
	if end == 0 && (atEOF || len(data) >= maxLine) {
		end = len(data)
	}
	if end == 0 {
		return 0, nil, nil
	}
	return end, data[:end], nil
}

// Read stops waiting once drain has set the deadline, but still takes what the pipe holds.
func (r *relay) Read(p []byte) (int, error) {
	n, err := r.readEnd.Read(p)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	}
	if raw, err := r.readEnd.SyscallConn(); err == nil && r.drained < maxPipe {
		_ = raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), p) })
	}
	if n <= 0 {
		return 0, io.EOF
	}
	r.drained += n
	return n, nil
}

func (all relays) closeWriteEnds() {
	for _, r := range all {
		_ = r.writeEnd.Close()
	}
}

// drain delivers what has been written. It does not wait for a pipe's end, which a daemon could put off for ever.
func (all relays) drain() {
	all.closeWriteEnds()
	for _, r := range all {
		_ = r.readEnd.SetReadDeadline(time.Now())
		<-r.done
		_ = r.readEnd.Close()
	}
}

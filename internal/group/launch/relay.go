package launch

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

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

package copybench

import (
	"errors"
	"fmt"
	"net"
	"os"
)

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

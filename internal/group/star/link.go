package star

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"
)

// A link is a connection that ends when a read fails, or finds nothing for too long.
type link struct {
	net.Conn
	silence time.Duration
	ctx     context.Context // its cause is why the link has ended
	cancel  context.CancelCauseFunc
}

var errHungUp = errors.New("its process has ended, or has closed the connection")

func newLink(conn net.Conn, silence time.Duration) *link {
	l := &link{Conn: conn, silence: silence}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	return l
}

func (l *link) Read(p []byte) (int, error) {
	_ = l.SetReadDeadline(time.Now().Add(l.silence)) // if it is closed, the read says so
	n, err := l.Conn.Read(p)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		l.end(fmt.Errorf("it has been silent for %v", l.silence))
	case errors.Is(err, io.EOF):
		l.end(errHungUp)
	case err != nil:
		l.end(err)
	}
	return n, err
}

// Close is called by net/rpc, if it cannot decode what has come.
func (l *link) Close() error {
	l.end(errors.New("it has sent something that is not a call"))
	return nil
}

func (l *link) end(cause error) {
	l.cancel(cause)
	_ = l.Conn.Close()
}

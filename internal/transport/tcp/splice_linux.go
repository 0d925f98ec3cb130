package tcp

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/transport"
)

var _ transport.Splicer = (*lane)(nil)

// CanSplice is false under TLS, which has to read every byte.
func (l *lane) CanSplice() bool {
	_, isRaw := l.socket.(*rawSocket)
	return isRaw
}

func (l *lane) Splice(head []byte, pipe, size int) error {
	p := prefix{head: len(head), body: size}
	p.gap = p.padding() // so that no padding is left to follow in a call of its own
	l.out = p.appendWith(l.out, head)
	n := l.socket.(*rawSocket).splice(l.out, pipe, size)
	left := size - max(n-len(l.out), 0)
	if n >= len(l.out) {
		l.out = l.out[:0]
	} else {
		l.sent = n
	}
	if left == 0 {
		return nil
	}
	// The rest is finished from a private copy, as any other frame's is.
	l.stalled = true
	at := len(l.out)
	l.out = slices.Grow(l.out, left)[:at+left]
	if n, err := unix.Read(pipe, l.out[at:]); n != left {
		l.out = l.out[:at]
		return fmt.Errorf("a pipe gave %d bytes in place of %d (%v)", n, left, err) //nolint:errorlint // it may be nil
	}
	return nil
}

// splice sends first and then a pipe's bytes, as far as there is room. The write that finishes them finds any error.
func (s *rawSocket) splice(first []byte, pipe, size int) int {
	race.Sent()
	n, _ := unix.SendmsgN(int(s.fd), first, nil, nil, unix.MSG_MORE|unix.MSG_NOSIGNAL)
	if n < len(first) {
		return max(n, 0)
	}
	spliced, _ := unix.Splice(pipe, nil, int(s.fd), nil, size, unix.SPLICE_F_NONBLOCK)
	return n + int(max(spliced, 0))
}

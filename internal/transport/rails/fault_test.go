package rails

import (
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
)

func TestABodyThatFaultsLeavesNothingToPost(t *testing.T) {
	body := Must(unix.Mmap(-1, 0, transport.MinZeroCopyBody, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON))
	defer func() { Check(t, unix.Munmap(body)) }()
	frame := &transport.Frame{Head: []byte("head"), Body: [][]byte{body}, Size: len(body)}

	l := lane{tx: producer{buffer: buffer{bytes: make([]byte, ringMemory)}, written: ringUnits - 1}}
	WantError(t, l.Send(frame), syscall.EFAULT)
	if l.tx.written != ringUnits-1 || l.tx.skipping {
		t.Errorf("the ring has moved on to %d, skipping: %v", l.tx.written, l.tx.skipping)
	}

	l.tx.reserveZeroCopy(5, frame)
	l.completeZeroCopy(&transport.Completions{Dropped: 1 << 5})
	WantError(t, l.err, syscall.EFAULT)
}

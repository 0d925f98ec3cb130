package nixl

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/compat/addr"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestAReusedFileDescriptorRefersToItsNewFile(t *testing.T) {
	a := start(t, "agent")
	open := func(content []byte) int {
		path := TempFile(t, "file", content)
		fd := Must(unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0))
		t.Cleanup(func() { Check(t, unix.Close(fd)) })
		return fd
	}
	fd := open(Noise(1, 200))
	Check(t, a.Register(addr.Registration{Kind: addr.File, Rows: []addr.Row{{Len: 200, Device: uint64(fd)}}, Backends: posix}))
	Check(t, unix.Dup2(open(Noise(2, 100)), fd))
	smaller := []addr.Row{{Len: 100, Device: uint64(fd)}}
	Check(t, a.Register(addr.Registration{Kind: addr.File, Rows: smaller, Backends: posix}))
	r, got := a.prepareRead("", addr.File, smaller)
	Check(t, a.run(r))
	WantBytes(t, got, Noise(2, 100))
}

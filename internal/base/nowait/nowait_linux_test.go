package nowait

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func fileSystemOf(f *os.File) *FileSystem {
	var stat unix.Stat_t
	Must(0, unix.Fstat(int(f.Fd()), &stat))
	return FileSystemOf(int(f.Fd()), stat.Dev)
}

func TestAFileInMemoryIsMovedOnlyWhole(t *testing.T) {
	file := Closing(t, os.NewFile(uintptr(Must(unix.MemfdCreate("file", unix.MFD_CLOEXEC))), "file"))
	f, fd, got := fileSystemOf(file), int(file.Fd()), make([]byte, 100)
	if !f.Move(true, fd, Noise(1, 100), 7) || !f.Move(false, fd, got, 7) {
		t.Error("it has not been moved")
	}
	WantBytes(t, got, Noise(1, 100))
	if f.Move(false, fd, got, 8) || f.Move(false, -1, got, 0) {
		t.Error("a short read or an error is a success")
	}
}

func TestWhatAlwaysWaitsIsNotAllowed(t *testing.T) {
	for _, c := range []struct {
		flags       int
		read, write bool
	}{{unix.O_RDWR, true, true}, {unix.O_DIRECT, false, false}, {unix.O_SYNC, true, false}, {unix.O_DSYNC, true, false}} {
		if f := new(FileSystem); f.Allows(false, c.flags) != c.read || f.Allows(true, c.flags) != c.write {
			t.Errorf("the flags %#x are not as in %+v", c.flags, c)
		}
	}
	if fileSystemOf(Closing(t, Must(os.Open("/proc/self/maps")))).Allows(false, 0) {
		t.Error("a file system that is not known to be local is allowed")
	}
}

func TestAFileSystemThatCannotTellIsNotAskedAgain(t *testing.T) {
	f, fd := new(FileSystem), int(Closing(t, Must(os.Open("/proc/self/maps"))).Fd())
	if _, err := unix.Preadv2(fd, [][]byte{{0}}, 0, unix.RWF_NOWAIT); !errors.Is(err, errors.ErrUnsupported) {
		t.Skip("this kernel's /proc takes RWF_NOWAIT")
	}
	if f.Move(false, fd, []byte{0}, 0) || f.Allows(false, 0) || !f.Allows(true, 0) {
		t.Error("the read has been made, or the refusal has not been remembered for reads alone")
	}
}

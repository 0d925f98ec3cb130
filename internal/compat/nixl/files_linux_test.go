package nixl

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/posixlock"
	"github.com/ferry-xfer/ferry/internal/compat/addr"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A pageCopies is a read and a write between a page of memory and a registered file.
type pageCopies struct {
	*testAgent
	file        *os.File
	memory      []byte
	read, write *ferry.Request
}

func preparePage(t *testing.T) pageCopies {
	leaktest.During(t)
	a := start(t, "agent")
	file, rows := openPage(t)
	Check(t, a.Register(addr.Registration{Kind: addr.File, Rows: rows, Backends: posix}))
	memory := a.register(a.alloc(make([]byte, pageSize)))
	here, there := Must(a.List("", addr.DRAM, rowsOf(memory[:100], memory[100:]))), Must(a.List("", addr.File, rows))
	return pageCopies{a, file, memory, Must(a.public.Prepare(here, there)), Must(a.public.Prepare(there, Must(a.List("", addr.DRAM, rowsOf(memory)))))}
}

// replace gives the file's number to what opening its path now gives.
func (p pageCopies) replace(flags int) {
	fd := Must(unix.Open(p.file.Name(), flags|unix.O_CLOEXEC, 0o600))
	Check(p.t, unix.Dup3(fd, int(p.file.Fd()), unix.O_CLOEXEC))
	Check(p.t, unix.Close(fd))
}

// BenchmarkBareSystemCalls makes only those that a registered file needs, which bounds the other benchmarks.
func BenchmarkBareSystemCalls(b *testing.B) {
	file, _ := openPage(b)
	fd, page := int(file.Fd()), make([]byte, pageSize)
	var paths pathReader
	defer paths.close()
	var handle fileHandle
	identify := func(fd int) {
		Must(unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0))
		handle.read(fd, &emptyPath)
	}
	b.Run("register", func(b *testing.B) {
		for b.Loop() {
			Must(inodeOf(fd))
			identify(fd)
			paths.pathOf(fd)
		}
	})
	b.Run("read", func(b *testing.B) {
		for b.Loop() {
			Must(inodeOf(fd))
			duplicate := Must(unix.Dup(fd))
			identify(duplicate)
			Must(unix.Pread(duplicate, page, 0))
			Must(0, posixlock.Close(duplicate))
		}
	})
}

func TestACachedPageIsReadWithinStart(t *testing.T) {
	p := preparePage(t)
	file := Must(unix.MemfdCreate("file", unix.MFD_CLOEXEC)) // unlike the temporary folder, it is sure to be local
	defer func() { Check(t, unix.Close(file)) }()
	Must(unix.Write(file, Noise(2, pageSize)))
	for device, text := range map[int]string{file: "", 1 << 20: fmt.Sprint("ro:/proc/self/fd/", file)} {
		rows := []addr.Row{{Len: pageSize, Device: uint64(device)}}
		Check(t, p.Register(addr.Registration{Kind: addr.File, Rows: rows, Texts: []string{text}, Backends: posix}))
		read := Must(p.Prepare(Must(p.List("", addr.DRAM, rowsOf(p.memory))), Must(p.List("", addr.File, rows))))
		clear(p.memory)
		Check(t, read.Start(t.Context(), ferry.CopyOptions{}))
		if moved := read.Stats().Bytes; moved != pageSize {
			t.Errorf("%q: %d bytes are in place", text, moved)
		}
		Check(t, read.Wait())
		WantBytes(t, p.memory, Noise(2, pageSize))
	}
}

func TestAPageThatIsNotCachedIsRead(t *testing.T) {
	p := preparePage(t)
	Check(t, p.file.Sync())
	Check(t, unix.Fadvise(int(p.file.Fd()), 0, 0, unix.FADV_DONTNEED))
	Check(t, p.run(p.read))
	WantBytes(t, p.memory, Noise(1, pageSize))
}

func TestAShortReadOfAPageFails(t *testing.T) {
	p := preparePage(t)
	Check(t, p.file.Truncate(pageSize-1))
	WantError(t, p.run(p.read), errs.ErrRange)
}

func TestAPageOfMemoryThatHasGoneIsAnError(t *testing.T) {
	p := preparePage(t)
	Check(t, unix.Mprotect(p.memory, unix.PROT_NONE))
	WantError(t, p.run(p.read), syscall.EFAULT)
	WantError(t, p.run(p.write), syscall.EFAULT)
}

func TestALaterFileWithTheSameNumberAndPathIsNotTouched(t *testing.T) {
	p := preparePage(t)
	Check(t, os.Remove(p.file.Name()))
	Check(t, unix.Dup3(int(Closing(t, Must(os.Open(os.DevNull))).Fd()), int(p.file.Fd()), unix.O_CLOEXEC))
	p.replace(unix.O_RDWR | unix.O_CREAT) // on ext4 it has the same inode number too
	Must(p.file.WriteAt(Noise(2, pageSize), 0))
	for _, r := range []*ferry.Request{p.read, p.write, p.read} {
		WantError(t, p.run(r), errs.ErrNotFound)
	}
	WantBytes(t, p.memory, make([]byte, pageSize))
	WantBytes(t, Must(os.ReadFile(p.file.Name())), Noise(2, pageSize))
}

func TestAFileThatIsOpenedAgainForAppendingIsWrittenInPlace(t *testing.T) {
	p := preparePage(t)
	p.replace(unix.O_RDWR | unix.O_APPEND)
	copy(p.memory, Noise(2, pageSize))
	Check(t, p.run(p.write))
	WantBytes(t, Must(os.ReadFile(p.file.Name())), p.memory)
}

func TestReadsOfAPageLeaveTheCallersLock(t *testing.T) {
	p := preparePage(t)
	other := Closing(t, Must(os.Open(p.file.Name())))
	Check(t, unix.FcntlFlock(p.file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
	before := len(Must(os.ReadDir("/proc/self/fd")))
	for range 20 {
		Check(t, p.run(p.read))
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	Check(t, unix.FcntlFlock(other.Fd(), unix.F_OFD_GETLK, &lock))
	if more := len(Must(os.ReadDir("/proc/self/fd"))) - before; lock.Type == unix.F_UNLCK || more > 2 {
		t.Errorf("the lock is %+v, and %d more descriptors are open", lock, more)
	}
}

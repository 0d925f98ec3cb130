package file_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/file"
)

// These tests look at what the kernel is asked, or have it refuse.

// plainReads counts this process's calls of the read family, which leaves out a ring's.
func plainReads(t *testing.T, work func()) int {
	count := func() (n int) {
		text, err := os.ReadFile("/proc/self/io")
		if err != nil {
			Lacks(t, "I/O accounting", err)
		}
		Must(fmt.Sscanf(string(text[strings.Index(string(text), "syscr"):]), "syscr: %d", &n))
		return n
	}
	before := count()
	work()
	return count() - before
}

func needAll(t *testing.T, path string, opts file.Options) {
	f := Must(file.Open(path, opts))
	defer func() { Check(t, f.Close()) }()
	if err := f.Fallback(); err != nil {
		Lacks(t, "io_uring or direct I/O", err)
	}
}

func TestScatteredPiecesGoByTheRingAndAdjoiningOnesAreJoined(t *testing.T) {
	const count, size = 2000, 2000 * 4096
	b, path, order := newFixture(t), fileOf(t, Noise(1, size)), rand.Perm(count)
	needAll(t, path, file.Options{})
	memory := b.memory(make([]byte, size)).Blocks(4096).Pick(order)
	ring, threads := b.open(path, file.Options{}).Blocks(4096), b.open(path, file.Options{NoIOUring: true}).Blocks(4096)
	for name, c := range map[string]struct {
		src         ferry.List
		least, most int
	}{
		"scattered, by the ring": {ring.Pick(order), 0, 100},
		"scattered, by threads":  {threads.Pick(order), count * 9 / 10, count + 100},
		"adjoining, by threads":  {threads, size >> 20, 100},
	} {
		if n := plainReads(t, func() { Check(t, b.copy(memory, c.src)) }); n < c.least || n > c.most {
			t.Errorf("%s: %d calls for %d pieces", name, n, count)
		}
	}
}

func cachedPages(t *testing.T, path string) (count int) {
	f := Must(os.Open(path))
	defer func() { Check(t, f.Close()) }()
	mapped := Must(unix.Mmap(int(f.Fd()), 0, int(Must(f.Stat()).Size()), unix.PROT_READ, unix.MAP_SHARED))
	defer func() { Check(t, unix.Munmap(mapped)) }()
	pages := make([]byte, len(mapped)/os.Getpagesize()+1)
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])), uintptr(len(mapped)), uintptr(unsafe.Pointer(&pages[0]))); errno != 0 {
		t.Fatal(errno)
	}
	for _, page := range pages {
		count += int(page & 1)
	}
	return count
}

func TestDirectIOKeepsAllButTheEndsOutOfThePageCache(t *testing.T) {
	const size = 5<<20 + 77
	b, path := newFixture(t), fileOf(t, nil)
	opts := file.Options{Write: true, Size: size + 3}
	var system unix.Statfs_t
	Check(t, unix.Statfs(path, &system))
	if system.Type == unix.TMPFS_MAGIC {
		Lacks(t, "disk under TMPDIR", errors.New("it is a tmpfs"))
	}
	needAll(t, path, file.Options{Direct: true})
	// This one is direct because its descriptor is.
	theirs := Must(os.OpenFile(path, os.O_RDWR|unix.O_DIRECT, 0))
	stored := Must(b.Attach(Must(file.New(theirs, opts))))
	Check(t, theirs.Close())

	opts.Direct = true
	out, back := b.memory(Noise(1, size+1)), b.memory(make([]byte, size+1))
	Check(t, b.copy(stored.Range(3, size), out.Range(1, size)))
	Check(t, b.copy(back.Range(1, size), b.open(path, opts).Range(3, size)))
	WantBytes(t, back.Bytes()[1:], out.Bytes()[1:])
	if n := cachedPages(t, path); n > 2 {
		t.Errorf("%d pages are cached", n)
	}
}

// thereAndBack moves scattered and unaligned pieces to a file and back, and returns its Fallback.
func (b fixture) thereAndBack(path string, opts file.Options) (fallback, err error) {
	const block, count = 5000, 300
	opts.Create, opts.Size = true, block*count
	f, err := file.Open(path, opts)
	if err != nil {
		return nil, err
	}
	stored, content := Must(b.Attach(f)), Noise(byte(rand.Int()), block*count)
	out, back, order := b.memory(content), b.memory(make([]byte, block*count)), rand.Perm(count)
	defer func() { Check(b.t, errors.Join(stored.Close(), out.Close(), back.Close())) }()
	Check(b.t, b.copy(stored.Blocks(block).Pick(order), out.Blocks(block).Pick(order)))
	Check(b.t, b.copy(back.Blocks(block).Pick(order), stored.Blocks(block).Pick(order)))
	WantBytes(b.t, back.Bytes(), content)
	return f.Fallback(), nil
}

func TestThreadsStandInWhereTheRingIsRefused(t *testing.T) {
	for _, c := range []struct {
		call  fault.Call
		errno unix.Errno
	}{
		{fault.Call{Name: "io_uring_setup", Number: unix.SYS_IO_URING_SETUP}, unix.EPERM},
		{fault.Call{Name: "io_uring_setup", Number: unix.SYS_IO_URING_SETUP}, unix.ENOSYS},
		{fault.Call{Name: "io_uring_setup", Number: unix.SYS_IO_URING_SETUP}, unix.ENOMEM},
		{fault.Call{Name: "io_uring_enter", Number: unix.SYS_IO_URING_ENTER}, unix.EPERM},
	} {
		t.Run(c.call.Name+"_"+unix.ErrnoName(c.errno), func(t *testing.T) {
			if !InChild(t, (*exec.Cmd).Run) {
				return
			}
			if err := fault.Deny(c.errno, c.call); err != nil {
				Lacks(t, "seccomp", err)
			}
			for _, direct := range []bool{false, true} {
				WantError(t, Must(newFixture(t).thereAndBack(fileOf(t, nil), file.Options{Direct: direct})), c.errno, "stand in for io_uring", c.call.Name)
			}
		})
	}
}

// A ring that fails half-way has operations in flight, whose memory is unmapped as soon as the copy returns.
func TestEverySystemCallOfAStoreCanFail(t *testing.T) {
	calls := []fault.Call{
		{Name: "open", Number: unix.SYS_OPENAT, Arg: 4, Value: 0o666},
		{Name: "dup", Number: unix.SYS_FCNTL, Arg: 2, Value: unix.F_DUPFD_CLOEXEC},
		{Name: "set flags", Number: unix.SYS_FCNTL, Arg: 2, Value: unix.F_SETFL},
		{Name: "get flags", Number: unix.SYS_FCNTL, Arg: 2, Value: unix.F_GETFL},
		{Name: "fstat", Number: unix.SYS_FSTAT},
		{Name: "statx", Number: unix.SYS_STATX},
		{Name: "io_uring_setup", Number: unix.SYS_IO_URING_SETUP},
		{Name: "io_uring_enter", Number: unix.SYS_IO_URING_ENTER},
		{Name: "map a ring", Number: unix.SYS_MMAP, Arg: 4, Value: unix.MAP_SHARED | unix.MAP_POPULATE},
	}
	conformance.WithFailingCalls(t, calls, func(failEach func(string, conformance.Constructor)) {
		b, path := newFixture(t), fileOf(t, nil)
		ringless := leaktest.Take()
		needAll(t, path, file.Options{Direct: true})
		Check(t, ringless.Await())
		theirs := Must(os.OpenFile(path, os.O_RDWR|unix.O_DIRECT, 0))
		defer func() { Check(t, theirs.Close()) }()
		failEach("New", func() (func() error, error) {
			f, err := file.New(theirs, file.Options{})
			return f.Close, err
		})
		failEach("Open and copy", func() (func() error, error) {
			return func() error { return nil }, ErrOf(b.thereAndBack(path, file.Options{Direct: true}))
		})
	})
}

func TestAFullDiskIsNamedAndNothingIsLost(t *testing.T) {
	dir, ok := fault.OwnDisk(t, "tmpfs", "size=1m")
	if !ok {
		return
	}
	b, old := newFixture(t), Noise(1, 100_000)
	for _, opts := range ways {
		path := filepath.Join(dir, "store")
		Check(t, os.WriteFile(path, old, 0o600))
		opts.Size = 4 << 20
		stored := b.open(path, opts)
		WantError(t, b.copy(stored.Range(100_000, 3<<20), b.memory(Noise(2, 3<<20)).All()), unix.ENOSPC, "no space left", path, "done")
		WantBytes(t, Must(os.ReadFile(path))[:len(old)], old)
		Check(t, stored.Close())
	}
}

func TestASizeLimitFailsWithTheBytesDone(t *testing.T) {
	if !InChild(t, (*exec.Cmd).Run) {
		return
	}
	b, path := newFixture(t), fileOf(t, nil)
	Check(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 1<<20 + 5000, Max: 1<<20 + 5000}))
	stored := b.open(path, file.Options{Write: true, Size: 2 << 20})
	WantError(t, b.copy(stored.All(), b.memory(Noise(1, 2<<20)).All()), unix.EFBIG, "at offset 1048576, 5000 done")
}

func TestDirectIOThatIsRefusedIsReported(t *testing.T) {
	if dir, ok := fault.OwnDisk(t, "ramfs", ""); ok {
		fallback := Must(newFixture(t).thereAndBack(filepath.Join(dir, "store"), file.Options{Direct: true}))
		WantError(t, fallback, unix.EINVAL, "the page cache stands in for direct I/O")
	}
}

// loopDevice returns a device over a file, which goes when the test ends or its process does.
func loopDevice(t *testing.T, backing string, block uint32) string {
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		Lacks(t, "loop devices for this user", err)
	}
	f := Must(os.OpenFile(backing, os.O_RDWR, 0))
	defer func() { Check(t, errors.Join(control.Close(), f.Close())) }()
	config := unix.LoopConfig{Fd: uint32(f.Fd()), Size: block, Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	for range 100 { // another process may take the free one first
		device, err := os.OpenFile(fmt.Sprint("/dev/loop", Must(unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE))), os.O_RDWR, 0)
		if err != nil {
			Lacks(t, "loop devices for this user", err)
		}
		err = unix.IoctlLoopConfigure(int(device.Fd()), &config)
		if err == nil {
			Closing(t, device)
			return device.Name()
		}
		Check(t, device.Close())
		WantError(t, err, unix.EBUSY)
	}
	t.Fatal("no loop device stayed free")
	return ""
}

func TestABlockDevice(t *testing.T) {
	inEveryWay(t, func(t *testing.T, opts file.Options) {
		const size = 4 << 20
		for _, block := range []uint32{512, 4096} {
			b, backing := newFixture(t), fileOf(t, Noise(1, size))
			device := loopDevice(t, backing, block)
			if got := Must(file.Sizes(Context(t), []string{device})); got[0] != size {
				t.Fatalf("got %v", got)
			}
			WantError(t, ErrOf(file.Open(device, file.Options{Size: size + 1})), ferry.ErrRange, "cannot grow")

			f := Must(file.Open(device, opts))
			stored, want, back := Must(b.Attach(f)), Noise(1, size), b.memory(make([]byte, size))
			for _, r := range [][2]int{{0, 1 << 20}, {1<<20 + 512, 1024}, {2<<20 + 1, 1<<20 + 7}, {size - 3, 3}} {
				Check(t, b.copy(stored.Range(int64(r[0]), int64(r[1])), b.memory(Noise(2, r[1])).All()))
				want = slices.Replace(want, r[0], r[0]+r[1], Noise(2, r[1])...)
			}
			Check(t, b.copy(back.Blocks(1000), stored.All()))
			WantBytes(t, back.Bytes(), want)
			Check(t, errors.Join(f.Sync(), f.Fallback(), stored.Close()))
			WantBytes(t, Must(os.ReadFile(backing)), want) // the device's own cache has been written back
		}
	})
}

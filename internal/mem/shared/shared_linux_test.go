package shared

import (
	"fmt"
	"net"
	"os"
	"os/signal"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/base/memfd"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func newBlock(t *testing.T, size int) *Block {
	b := Must(Alloc(size))
	t.Cleanup(func() { Check(t, b.Free()) })
	return b
}

func TestNobodyElseCanWriteABlock(t *testing.T) {
	b := newBlock(t, minSize+1)
	reopened := Must(os.OpenFile(fmt.Sprint("/proc/self/fd/", b.file.fd), os.O_RDWR, 0))
	defer func() { Check(t, reopened.Close()) }()
	fd := int(reopened.Fd())
	WantError(t, ErrOf(unix.Mmap(fd, 0, minSize, unix.PROT_WRITE, unix.MAP_SHARED)), unix.EPERM)
	WantError(t, ErrOf(reopened.WriteString("x")), unix.EPERM)
	WantError(t, unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, minSize), unix.EPERM)
	WantError(t, reopened.Truncate(0), unix.EPERM)

	seen := Must(Importer{}.Import(Context(t), "", Must(b.Export("")).Token))
	defer func() { Check(t, seen.Close()) }()
	WantError(t, unix.Mprotect(seen.Bytes().Memory, unix.PROT_WRITE), unix.EACCES)
	copy(b.Memory, Noise(1, minSize+1))
	WantBytes(t, seen.Bytes().Memory, Noise(1, minSize+1))
}

func TestAnImportStaysMappedWhileItIsInUse(t *testing.T) {
	b := Must(Alloc(minSize))
	b.Memory[0] = 7
	seen := Must(Importer{}.Import(Context(t), "", Must(b.Export("")).Token))
	bytes := seen.Bytes()
	bytes.Guard.Acquire()
	Check(t, b.Free())
	Eventually(t, "the importer to hear", seen.Closing)
	closed := Begin(seen.Close)
	WantPending(t, closed, "the unmapping")
	WantBytes(t, bytes.Memory[:1], []byte{7})
	bytes.Guard.Release()
	Check(t, Await(t, closed, "the unmapping"))
}

func TestAFileThatCouldShrinkOrSwampTheAddressSpaceIsNotMapped(t *testing.T) {
	for reason, size := range map[string]int64{"not a sealed memfd": minSize, "may have only": maxMappedBytes + 1} {
		fd := Must(memfd.Create("unsafe", size))
		if size > minSize {
			Check(t, memfd.Seal(fd, 0))
		}
		server := Must(mapref.Serve("", func(conn *net.UnixConn) error { return memfd.Send(conn, []byte{0}, fd) }))
		WantError(t, ErrOf(Importer{}.Import(Context(t), "", server.Token)), nil, reason)
		server.Close()
		memfd.Close(fd)
	}
}

func lowerLimit(t *testing.T, resource int, to uint64) (restore func()) {
	var limit unix.Rlimit
	Check(t, unix.Getrlimit(resource, &limit))
	Check(t, unix.Setrlimit(resource, &unix.Rlimit{Cur: to, Max: limit.Max}))
	return func() { Check(t, unix.Setrlimit(resource, &limit)) }
}

// Go ignores SIGXFSZ, but it ends a C program that has loaded the library.
func TestABlockOverTheLimitOnFilesIsPrivateAndRaisesNoSignal(t *testing.T) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGXFSZ)
	defer signal.Stop(signals)
	restore := lowerLimit(t, unix.RLIMIT_FSIZE, minSize)
	within, over := newBlock(t, minSize), newBlock(t, minSize+1)
	restore()
	WantPending(t, signals, "a signal")
	Must(within.Export(""))
	WantError(t, ErrOf(over.Export("")), nil, "ulimit -f")
}

func TestReadersLeaveTheOwnerMostOfItsDescriptors(t *testing.T) {
	const descriptors = 128
	defer lowerLimit(t, unix.RLIMIT_NOFILE, descriptors)()
	token := Must(newBlock(t, minSize).Export("")).Token
	take := func() (*mapref.Ref, error) {
		return mapref.Acquire(Context(t), "", token, func(conn *net.UnixConn) error { return ErrOf(conn.Read(make([]byte, 1))) })
	}
	var last *mapref.Ref
	for range descriptors / 4 {
		last = Must(take())
		defer last.Close()
	}
	WantError(t, ErrOf(take()), nil, "not granted", "ulimit -n")
	last.Close()
	Eventually(t, "the place to be free again", func() bool {
		ref, err := take()
		if err == nil {
			ref.Close()
		}
		return err == nil
	})
}

func TestBlocksPastTheShareOfDescriptorsArePrivate(t *testing.T) {
	defer lowerLimit(t, unix.RLIMIT_NOFILE, 8*descriptorsPerMapping)()
	for range 8 {
		Must(newBlock(t, minSize).Export(""))
	}
	last := newBlock(t, minSize)
	WantError(t, ErrOf(last.Export("")), nil, "8 regions mapped", "ulimit -n")
	WantBytes(t, last.Memory, make([]byte, minSize))
}

func hugePagesOf(b *Block) int {
	_, entry, _ := strings.Cut(string(Must(os.ReadFile("/proc/self/smaps"))), fmt.Sprintf("\n%x-", hostmem.Address(b.Memory)))
	_, field, _ := strings.Cut(entry, "ShmemPmdMapped:")
	var kibibytes int
	Must(fmt.Sscan(field, &kibibytes))
	return kibibytes << 10 / hugeSize
}

func needHugePages(t *testing.T) {
	trial := newBlock(t, hugeSize)
	trial.Memory[0] = 1
	if err := unix.Madvise(trial.Memory, unix.MADV_COLLAPSE); err != nil || !hugePagesAllowed() {
		t.Skip("this system makes no huge pages: ", err) // which is its administrator's choice
	}
}

func TestOnlyTouchedPagesBecomeHugeUntilTheBlockIsRegistered(t *testing.T) {
	needHugePages(t)
	b := newBlock(t, 4*hugeSize+1)
	// A page that has been collapsed is mapped again when it is next touched.
	wantHuge := func(pages ...int) {
		t.Helper()
		Eventually(t, fmt.Sprint("huge pages ", pages), func() bool {
			for _, page := range pages {
				b.Memory[page*hugeSize+5]++
			}
			return hugePagesOf(b) == len(pages)
		})
	}
	wantHuge(2)
	wantHuge(0, 2)
	var stat unix.Stat_t
	Check(t, unix.Fstat(b.file.fd, &stat))
	if stat.Blocks*512 != int64(2*hugeSize) {
		t.Fatalf("%d bytes are in use", stat.Blocks*512)
	}
	inOrder := newBlock(t, 8*hugeSize)
	inOrder.Memory[0], inOrder.Memory[hugeSize] = 1, 1
	Eventually(t, "a page to be made ahead", func() bool { return unix.Fstat(inOrder.file.fd, &stat) == nil && stat.Blocks*512 == int64(3*hugeSize) })

	b.PrepareForRegistration()
	b.Memory[hugeSize], b.Memory[3*hugeSize] = 1, 1
	if hugePagesOf(b) != 4 {
		t.Fatalf("%d pages are huge", hugePagesOf(b))
	}
}

func TestAFailureToMakeAPageAheadIsNotTakenForATouch(t *testing.T) {
	needHugePages(t)
	b := newBlock(t, 64*hugeSize)
	b.Memory[0], b.Memory[hugeSize] = 1, 1
	// In each sweep, the last page that it would make ahead is refused.
	for page := 2; page < 64; page *= 2 {
		Check(t, unix.Madvise(b.Memory[page*hugeSize:][:hugeSize], unix.MADV_NOHUGEPAGE))
	}
	for page := 2; page < 64; page *= 2 {
		b.file.sweep()
		Check(t, unix.Madvise(b.Memory[page*hugeSize:][:hugeSize], unix.MADV_HUGEPAGE))
	}
	var stat unix.Stat_t
	Check(t, unix.Fstat(b.file.fd, &stat))
	if stat.Blocks*512 > int64(3*hugeSize) {
		t.Fatalf("two huge pages were touched, and %d are in use", stat.Blocks*512/int64(hugeSize))
	}
}

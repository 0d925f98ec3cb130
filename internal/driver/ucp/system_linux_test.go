package ucp

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func newQueue(t *testing.T, d nic.Device) *queue {
	return Closing(t, Must(d.NewQueue(make(chan struct{}, 1)))).(*queue)
}

// connected returns two queues that have yet to admit each other.
func connected(t *testing.T) (a, b *queue) {
	d := Closing(t, open(t, "tcp"))
	a, b = newQueue(t, d), newQueue(t, d)
	Check(t, errors.Join(a.Connect(b.Address()), b.Connect(a.Address())))
	return a, b
}

func poll(q *queue) error { return ErrOf(q.Poll(make([]nic.Event, 1))) }

func TestGosSignalsStayGos(t *testing.T) {
	nictest.NeedUCX(t)
	t.Setenv("UCX_ERROR_SIGNALS", "SEGV,BUS,USR1")
	t.Setenv("UCX_HANDLE_ERRORS", "bt")
	t.Setenv("UCX_DEBUG_SIGNO", "USR2")
	if !InChild(t, (*exec.Cmd).Run) { // in which UCX has not been loaded
		return
	}
	before := nictest.SignalHandlers()
	connected(t)
	if !slices.Equal(nictest.SignalHandlers(), before) {
		t.Error("a signal handler was replaced")
	}
	if os.Getenv("UCX_DEBUG_SIGNO") != "USR2" {
		t.Error("a setting was left in the environment")
	}
	func() {
		defer func() { _ = recover() }()
		t.Errorf("read %d through a nil pointer", *(*int)(nil))
	}()
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, unix.SIGHUP)
	defer signal.Stop(caught)
	for _, name := range Must(filepath.Glob("/proc/self/task/*/comm")) {
		if string(Must(os.ReadFile(name))) == "async\n" {
			Check(t, unix.Tgkill(os.Getpid(), Must(strconv.Atoi(filepath.Base(filepath.Dir(name)))), unix.SIGHUP))
			Await(t, caught, "the signal that UCX's thread took")
			return
		}
	}
	t.Error("UCX started no thread")
}

func TestThePortsCloseOnceThePeerHasCome(t *testing.T) {
	a, b := connected(t)
	port := a.ports.listeners[0].local
	if len(a.ports.listeners) != 1 || !port.Addr().IsLoopback() {
		t.Fatalf("UCX listens at %v", a.ports.listeners)
	}
	Check(t, a.Admit(b.Vouch()))
	Eventually(t, "the peer's connection", func() bool { Check(t, poll(a)); return a.ports.closed })
	for _, s := range Must(tcpSockets()) {
		if s.listens && s.local == port {
			t.Fatal("the port is still open")
		}
	}
}

// unread returns how many bytes wait in the socket by which UCX has accepted a connection, or -1 if there is none.
func unread(from net.Conn) int {
	for _, s := range Must(tcpSockets()) {
		if s.remote == from.LocalAddr().(*net.TCPAddr).AddrPort() {
			return Must(unix.IoctlGetInt(s.descriptor, unix.SIOCINQ))
		}
	}
	return -1
}

func TestAStrangerIsNeverRead(t *testing.T) {
	for _, leaves := range []bool{false, true} {
		a, b := connected(t)
		stranger := Must(net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(a.ports.listeners[0].local)))
		text := []byte("a stranger's bytes")
		Must(stranger.Write(text))
		Eventually(t, "UCX to accept it", func() bool { return unread(stranger) == len(text) })
		if leaves { // by a reset, which leaves its bytes to be read
			Check(t, errors.Join(stranger.SetLinger(0), stranger.Close()))
		} else {
			Closing(t, stranger)
		}
		for range 10 {
			Check(t, poll(a))
		}
		WantError(t, a.Admit(b.Vouch()), errStranger, stranger.LocalAddr().String())
		WantError(t, poll(a), errStranger)
		if n := unread(stranger); n != len(text) {
			t.Fatalf("%d of the stranger's %d bytes are unread", n, len(text))
		}
	}
}

func TestAConnectionThatNeverComesFailsTheQueue(t *testing.T) {
	a, b := connected(t)
	vouched := b.Vouch()
	other := slices.Clone(vouched[:connectionSize])
	other[endSize-1]++ // the port that it comes from
	Check(t, a.Admit(append(vouched, other...)))
	Check(t, poll(a))
	a.ports.deadline = 0
	WantError(t, poll(a), nil, "has not come")
	WantError(t, b.Admit([]byte("short")), nil, "in 5 bytes")
}

func TestMemoryThatUCXWouldFaultOnIsRefused(t *testing.T) {
	d := Closing(t, open(t, "tcp"))
	if !canPopulate() {
		t.Skip("needs Linux 5.14")
	}
	bytes := Must(unix.Mmap(-1, 0, 4096, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANON))
	defer func() { Check(t, unix.Munmap(bytes)) }()
	memory := nic.Memory{Address: hostmem.Address(bytes[1:]), Size: 100}
	WantError(t, ErrOf(d.Register(memory, nic.LocalWrite)), nil, "cannot be written")
	Check(t, Must(d.Register(memory, nic.RemoteRead)).Close())
	memory.GPU = new(nic.GPU)
	WantError(t, ErrOf(d.Register(memory, 0)), errGPU)
}

func TestAProcessMayHaveAnotherAllocator(t *testing.T) {
	nictest.NeedUCX(t)
	if InChild(t, func(child *exec.Cmd) error {
		library := filepath.Join(t.TempDir(), "allocator.so")
		if output, err := exec.Command("cc", "-shared", "-fPIC", "-fno-builtin", "-o", library, "testdata/allocator.c").CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		child.Env = append(child.Environ(), "LD_PRELOAD="+library)
		return child.Run()
	}) {
		Closing(t, open(t, "tcp"))
	}
}

package cuda_test

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// newPod returns a helper that has the given namespaces, beside its own for users and mounts. It shares a socket directory.
func newPod(t *testing.T, namespaces uintptr) (fixture, *helper) {
	const dirVariable = "FERRY_TEST_SOCKET_DIR"
	confine := func(command *exec.Cmd) {
		command.SysProcAttr = fault.AsUser(0)
		command.SysProcAttr.Cloneflags |= namespaces
	}
	driver := cudatest.Use(t)
	if os.Getenv(helperVariable) == "" {
		probe := exec.Command(Must(os.Executable()), "-test.list", "none")
		confine(probe)
		if err := probe.Run(); err != nil {
			Lacks(t, "user namespaces", err)
		}
		t.Setenv(dirVariable, ShortTempDir(t))
	} else {
		loopback := Must(unix.NewIfreq("lo"))
		loopback.SetUint16(unix.IFF_UP)
		Check(t, unix.IoctlIfreq(Must(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)), unix.SIOCSIFFLAGS, loopback))
	}
	config := ferry.Config{PeerTimeout: time.Hour, SocketDir: os.Getenv(dirVariable)}
	s := fixture{conformance.NewAgent(t, "agent", config), t, driver}
	return s, newHelper(t, s, confine)
}

func TestAPodsHandleIsOpenedThroughTheSocketDirectory(t *testing.T) {
	s, w := newPod(t, unix.CLONE_NEWNET)
	mine := s.tensor(0, make([]byte, poolSize))
	wantMapped(t, w.Start(mine.All(), w.pool().All(), ""))
	WantBytes(t, mine.content(), Noise(1, poolSize))
	w.do("Release", 0)
}

func TestPodsThatShareOnlyTheSocketDirectoryMapEachOthersAllocations(t *testing.T) {
	s, w := newPod(t, unix.CLONE_NEWNET|unix.CLONE_NEWPID|unix.CLONE_NEWIPC)
	theirs, mine := w.segment(), s.expandableSource(make([]byte, poolSize))
	wantMapped(t, w.Start(mine.All(), theirs.All(), ""))
	WantBytes(t, mine.content(), Noise(1, poolSize))
	Must(mine.WriteAt(Noise(2, poolSize), 0))
	wantMapped(t, w.Start(theirs.All(), mine.All(), ""))
	w.do("Want", 2)

	// Whether an IPC handle opens here is up to the driver. The fake's does not.
	Check(t, w.Copy(mine.All(), w.pool().All()))
	WantBytes(t, mine.content(), Noise(1, poolSize))
}

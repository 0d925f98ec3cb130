package verbs

import (
	"os/exec"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestNICNamesTheLockedMemoryLimit(t *testing.T) {
	nictest.NeedNIC(t)
	if !InChild(t, (*exec.Cmd).Run) {
		return
	}
	d := openOne(t)
	runtime.LockOSThread() // capabilities are a thread's own
	header, capabilities := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	Check(t, unix.Capget(&header, &capabilities[0]))
	capabilities[0].Effective &^= 1 << unix.CAP_IPC_LOCK
	Check(t, unix.Capset(&header, &capabilities[0]))

	_, memory := allocate(t, 3<<20)
	Check(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 4 << 20, Max: 4 << 20}))
	first := Must(d.Register(memory, 0))
	WantError(t, ErrOf(d.Register(memory, 0)), errs.ErrLimit, "RLIMIT_MEMLOCK", "4096 KiB", "3145728")
	Check(t, first.Close())
	Check(t, Must(d.Register(memory, 0)).Close()) // neither left anything registered

	Check(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{}))
	WantError(t, ErrOf(d.Register(memory, 0)), errs.ErrLimit, "of 0 KiB")
}

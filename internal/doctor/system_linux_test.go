package doctor

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/settings"
	"github.com/ferry-xfer/ferry/internal/test/fabrictest"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestWhatThisHostHasWorks(t *testing.T) {
	e := newChecker(t, nil)
	e.want(t, "shm", Works)
	e.want(t, "tcp", Works, "other hosts cannot reach loopback")
	for name, try := range map[string]func() Result{
		"io_uring":   func() Result { return e.ioUring(Context(t)) },
		"direct I/O": func() Result { return e.directIO(Context(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			if result := try(); result.Status != Works {
				Lacks(t, name, errors.New(result.Detail))
			}
		})
	}
}

func TestHugePagesAreSeen(t *testing.T) {
	if mode := hugePageSetting("enabled"); mode == "" || strings.Contains(mode, "[never]") {
		Lacks(t, "transparent huge pages", errors.New(mode))
	}
	e := newChecker(t, nil)
	Eventually(t, "a huge page", func() bool { return e.hugePages(Context(t)).Status != Warning })
}

func deny(errno unix.Errno, number uint32) func() error {
	return func() error { return fault.Deny(errno, fault.Call{Number: number}) }
}

func limit(resource int, to uint64) func() error {
	return func() error { return unix.Setrlimit(resource, &unix.Rlimit{Cur: to, Max: to}) }
}

func TestEachCheckFailsForReal(t *testing.T) {
	for _, c := range []struct {
		check         string
		sabotage      func() error
		status        Status
		cause, remedy string
	}{
		{"shm", deny(unix.EPERM, unix.SYS_MEMFD_CREATE), Warning, "not permitted", "seccomp"},
		{"tcp", deny(unix.EACCES, unix.SYS_BIND), Failed, "permission denied", "FERRY_LISTEN"},
		{"io_uring", deny(unix.EPERM, unix.SYS_IO_URING_SETUP), Warning, "not permitted", "seccomp"},
		{"io_uring", deny(unix.ENOMEM, unix.SYS_IO_URING_SETUP), Warning, "cannot allocate", "ulimit -l"},
		{"huge_pages", func() error { return unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0) }, Warning, "this process", "PR_SET_THP_DISABLE"},
		{"locked_memory", limit(unix.RLIMIT_MEMLOCK, 64<<10), Warning, "limit of 64 KiB", "ulimit -l"},
		{"descriptors", limit(unix.RLIMIT_NOFILE, 256), Warning, "limit of 256", "ulimit -Hn"},
	} {
		t.Run(c.check, func(t *testing.T) {
			withoutPrivilege := func(command *exec.Cmd) error {
				if os.Getuid() == 0 {
					command.SysProcAttr = fault.AsUser(1)
				}
				if err := command.Start(); err != nil {
					Lacks(t, "user namespaces", err)
				}
				return command.Wait()
			}
			if !InChild(t, withoutPrivilege) {
				return
			}
			if err := c.sabotage(); err != nil {
				Lacks(t, "way to break it", err)
			}
			newChecker(t, nil).want(t, c.check, c.status, c.cause, c.remedy)
			if c.check == "locked_memory" && (mayLock(poolsSize) || !mayLock(4096)) {
				t.Error("mayLock does not follow the limit")
			}
		})
	}
}

func TestANICThatMovesNoBytesIsNamed(t *testing.T) {
	fabrictest.Need(t)
	if !InChild(t, (*exec.Cmd).Run) {
		return
	}
	if err := deny(unix.EACCES, unix.SYS_CONNECT)(); err != nil {
		Lacks(t, "way to break it", err)
	}
	newChecker(t, environment{settings.FabricProvider: "tcp"}).want(t, "fabric", Warning, "127.0.0.1", "cannot copy", "permission denied")
}

func TestADiskThatWillNotDoIsExplained(t *testing.T) {
	for _, c := range []struct{ name, kind, options, check, cause string }{
		{"no direct I/O", "ramfs", "", "direct_io", "the page cache stands in"},
		{"no disk", "tmpfs", "", "direct_io", "such as ext4"},
		{"full", "tmpfs", "size=64k", "io_uring", "no space left"},
	} {
		t.Run(c.name, func(t *testing.T) {
			if dir, ok := fault.OwnDisk(t, c.kind, c.options); ok {
				e := newChecker(t, nil)
				e.Dir = dir
				e.want(t, c.check, Warning, c.cause)
			}
		})
	}
}

func TestTheDefaultDirectoryIsOneThatTakesFiles(t *testing.T) {
	writable := t.TempDir()
	for here, want := range map[string]string{writable: writable, "/proc": os.TempDir()} {
		t.Chdir(here)
		if got := Must(chooseDir("")); got != want {
			t.Errorf("in %s it chose %s", here, got)
		}
	}
}

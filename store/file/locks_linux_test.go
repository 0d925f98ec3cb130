package file_test

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/file"
)

func descriptorsOf(path string) (n int) {
	for _, link := range Must(filepath.Glob("/proc/self/fd/*")) {
		if target, _ := os.Readlink(link); target == path {
			n++
		}
	}
	return n
}

func TestClosingAFileLeavesTheProgramsLock(t *testing.T) {
	for name, hidden := range map[string]bool{"alone": false, "behind another's": true} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(Must(filepath.EvalSymlinks(t.TempDir())), "locked")
			ours, others := Must(os.Create(path)), Must(os.Open(path))
			defer func() { Check(t, others.Close()) }()
			if hidden {
				Check(t, unix.FcntlFlock(others.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}))
			}
			Check(t, unix.FcntlFlock(ours.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}))

			for range 20 {
				f := Must(file.Open(path, file.Options{Write: true}))
				Must(f.WriteAt([]byte("x"), 0))
				Check(t, f.Close())
			}
			if n := descriptorsOf(path); n != 3 {
				t.Errorf("the file has %d descriptors, want the test's two and one that is used again", n)
			}
			Check(t, Must(file.New(ours, file.Options{Direct: true})).Close())

			lock := unix.Flock_t{Type: unix.F_WRLCK}
			Check(t, unix.FcntlFlock(others.Fd(), unix.F_OFD_GETLK, &lock))
			if int(lock.Pid) != os.Getpid() {
				t.Errorf("the lock has gone: %+v", lock)
			}
			Check(t, ours.Close())
			Eventually(t, "the descriptors are closed once the lock has gone", func() bool { return descriptorsOf(path) == 1 })
		})
	}
}

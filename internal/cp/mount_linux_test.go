package cp_test

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

func TestAMountThatRefusesTimesAndModesGetsItsFiles(t *testing.T) {
	if !InChild(t, (*exec.Cmd).Run) {
		return
	}
	src, local, served := t.TempDir(), t.TempDir(), t.TempDir()
	Check(t, os.Mkdir(src+"/dir", 0o755))
	Check(t, fault.Deny(unix.EPERM, fault.Call{Number: unix.SYS_UTIMENSAT},
		fault.Call{Number: unix.SYS_FCHMOD}, fault.Call{Number: unix.SYS_FCHMODAT}, fault.Call{Number: unix.SYS_FCHMODAT2}))
	for dir, to := range map[string]string{local: local, served: location.URL(serve(t, served, fakeTree{}).Ticket())} {
		for _, content := range []string{"one", "two"} {
			time.Sleep(Pause) // so that the kernel gives it another time
			Check(t, os.WriteFile(src+"/dir/f", []byte(content), 0o644))
			first, second := newTestCopy(t), newTestCopy(t)
			Check(t, first.copyTo(src+"/.", to))
			first.want(1, 0, 0, 1)
			WantError(t, first.warnings[0], nil, "refuses to set its mode", "not permitted")
			treetest.Want(t, treetest.Read(t, dir), treetest.Files{"dir/f": content})

			Check(t, second.copyTo(src+"/.", to))
			second.want(0, 1, 0, 1)
		}
	}
}

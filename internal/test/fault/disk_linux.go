package fault

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// AsUser gives a process user and mount namespaces of its own, in which we are the given user. Root may mount
// there, and any other has no privilege.
func AsUser(id int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getgid(), Size: 1}},
	}
}

// inNamespaces is InChild, as root of new user and mount namespaces, and of those that the flags add. It calls
// started, if that is not nil, while the child runs.
func inNamespaces(t testing.TB, flags uintptr, started func()) bool {
	return InChild(t, func(command *exec.Cmd) error {
		command.SysProcAttr = AsUser(0)
		command.SysProcAttr.Cloneflags |= flags
		if err := command.Start(); err != nil {
			Lacks(t, "user namespaces", err)
		}
		if started != nil {
			started()
		}
		return command.Wait()
	})
}

// OwnDisk runs the test again in a child with a file system of its own, such as a tmpfs that is soon full.
// Only there is ok true.
func OwnDisk(t *testing.T, kind, options string) (dir string, ok bool) {
	if !inNamespaces(t, 0, nil) {
		return "", false
	}
	dir = t.TempDir()
	if err := unix.Mount(kind, dir, kind, 0, options); err != nil {
		Lacks(t, "right to mount in a user namespace", err)
	}
	t.Cleanup(func() { Check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir, true
}

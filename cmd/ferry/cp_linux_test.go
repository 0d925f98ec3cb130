package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

// script runs in namespaces where we are the given user.
func (t terminal) script(user int, script string) *exec.Cmd {
	as := func(command *exec.Cmd) *exec.Cmd {
		command.SysProcAttr = fault.AsUser(user)
		return command
	}
	if err := as(t.command("true")).Run(); err != nil {
		Lacks(t, "user namespaces", err)
	}
	return as(t.command("sh", "-ec", script))
}

func TestAFullDiskLosesNothing(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t, dir: treetest.Write(t, treetest.Files{"a/large": string(Noise(1, 2<<20)), "disk/": ""})}
	server := sh.script(0, `mount -t tmpfs -o size=1m tmpfs disk; echo old >disk/large; exec "$FERRY" serve --write disk`)
	url := urlIn(sh.start(server))
	// Outside the server's namespace, this is the way to its disk.
	disk := fmt.Sprintf("/proc/%d/cwd/disk", server.Process.Pid)
	sh.fails("no space left on device", "cp", "a/large", url)
	treetest.Want(t, treetest.Read(t, disk), treetest.Files{"large": "old\n"})

	Check(t, os.WriteFile(sh.dir+"/a/small", []byte("fits"), 0o644))
	output := sh.output(sh.script(0, `mount -t tmpfs -o size=1m tmpfs disk; echo old >disk/large
		"$FERRY" cp -r a/. disk 2>&1 || echo failed; ls -A disk; cat disk/*`))
	wantText(t, output, `"disk/large": no space left on device`, "\nfailed\nlarge\nsmall\nold\nfits")
}

func TestAnUnfinishedCopyIsKnownWithoutAttributes(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t, dir: treetest.Write(t, treetest.Files{"a/f": "f", "disk/": ""})}
	output := sh.output(sh.script(0, `mount -t ramfs ramfs disk; mkfifo a/fifo
		"$FERRY" cp -r a disk/b || rm a/fifo; "$FERRY" cp -r a disk/b; find disk`))
	if !strings.HasSuffix(output, "skipped 1 already there\ndisk\ndisk/b\ndisk/b/f\n") {
		t.Fatal(output)
	}
}

func TestPermissionsBindAUserWithNoPrivilege(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t, dir: treetest.Write(t, treetest.Files{"a/locked/f": "old", "a/private": "private", "a/shut/f": "f"})}
	output := sh.output(sh.script(1000, `chmod 555 a/locked a; chmod 0 a/private a/shut
		"$FERRY" cp -r a b 2>&1 || echo failed
		chmod 700 a/private a/shut; echo newer >a/locked/f; "$FERRY" cp -r a b`))
	wantText(t, output, `"a/private": permission denied`, `"a/shut": permission denied`, "\nfailed\n")
	wantSameTree(t, sh.dir+"/b", sh.dir+"/a")
}

func TestAFileThatHidesItsSizeIsNotCopiedEmpty(t *testing.T) {
	t.Parallel()
	terminal{T: t, dir: t.TempDir()}.fails("its size is 0", "cp", "/proc/version", "copy")
}

// onScreen runs a command on a terminal, and returns what it has written there.
func onScreen(t *testing.T, size unix.Winsize, command *exec.Cmd) (string, error) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		Lacks(t, "terminals", err)
	}
	fd := int(screen.Fd())
	Check(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	Check(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &size))
	tty := Must(os.OpenFile(fmt.Sprint("/dev/pts/", Must(unix.IoctlGetInt(fd, unix.TIOCGPTN))), os.O_RDWR|unix.O_NOCTTY, 0))
	command.Stdout, command.Stderr = tty, tty
	Check(t, command.Start())
	Check(t, tty.Close())
	shown, _ := io.ReadAll(screen) // it ends with EIO
	Check(t, screen.Close())
	return string(shown), command.Wait()
}

func TestOnlyATerminalGetsABar(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t, dir: treetest.Write(t, treetest.Files{"f": string(Noise(1, 1<<20))})}
	piped := sh.ferry("cp", "f", "g")
	if output := sh.output(piped); piped.Stderr.(*bytes.Buffer).Len() > 0 || notForTerminals.MatchString(output) {
		t.Fatalf("got %q and %q", output, piped.Stderr)
	}

	for _, size := range []unix.Winsize{{Row: 24, Col: 80}, {}} {
		shown, err := onScreen(t, size, sh.ferry("cp", "f", "absent", t.TempDir()))
		WantError(t, err, nil)
		wantText(t, shown, `cannot read "absent"`, "100 %", "1.0 MB of 1.0 MB", "Copied 1 file")
	}
}

func TestAFallbackIsMentionedOnlyIfSharedMemoryWasPossible(t *testing.T) {
	network, ok := fault.TwoHosts(t)
	if !ok {
		return
	}
	sh := terminal{T: t, dir: treetest.Write(t, treetest.Files{"f": "f"})}
	url := sh.serve("--listen", "10.1.0.1:0", "--transport", "tcp", ".")
	near, far := sh.ferry("cp", url+"f", "near"), network.Far(sh.ferry("cp", url+"f", "far"))
	wantText(t, sh.output(near)+fmt.Sprint(near.Stderr), "via tcp", "A faster transport was not used: shm")
	wantText(t, sh.output(far), "via tcp")
	if fmt.Sprint(far.Stderr) != "" {
		t.Fatalf("got %q", far.Stderr)
	}
}

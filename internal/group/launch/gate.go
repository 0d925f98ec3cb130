package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// A gate holds a rank back from its program until the reaper knows its process group. Otherwise a launcher that is
// killed in between would leave the program's children behind. A nil one holds nothing back.
//
// The rank starts in [Pass], with a socket for standard input, since any other number may be that of an inherited
// descriptor. The launcher sends the real input through the socket, and an error number may come back.
type gate struct {
	program      string
	input        *os.File // nil for none
	ours, theirs *os.File
}

// newGate makes a command start as commandLine.
func newGate(commandLine []string, command *exec.Cmd) (*gate, error) {
	if len(commandLine) == 0 {
		return nil, nil
	}
	syscall.ForkLock.RLock() // only some systems have SOCK_CLOEXEC
	defer syscall.ForkLock.RUnlock()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	unix.CloseOnExec(ends[0])
	unix.CloseOnExec(ends[1])
	g := &gate{program: command.Path, ours: os.NewFile(uintptr(ends[0]), "gate"), theirs: os.NewFile(uintptr(ends[1]), "gate")}
	g.input, _ = command.Stdin.(*os.File)
	command.Path, command.Args = commandLine[0], slices.Concat(commandLine, []string{command.Path}, command.Args)
	command.Stdin = g.theirs
	return g, nil
}

// open lets the rank run its program.
func (g *gate) open() (err error) {
	if g == nil {
		return nil
	}
	defer g.theirs.Close() //nolint:errcheck // open until now, so that a rank that has died causes no SIGPIPE
	input := g.input
	if input == nil {
		input, err = os.Open(os.DevNull)
		if err != nil {
			return err
		}
		defer input.Close() //nolint:errcheck // never used here
	}
	return os.NewSyscallError("sendmsg", unix.Sendmsg(int(g.ours.Fd()), []byte{0}, unix.UnixRights(int(input.Fd())), nil, 0))
}

// await returns once the rank has become its program or has ended. Its error is the one that [exec.Cmd.Start] gives.
func (g *gate) await() error {
	if g == nil {
		return nil
	}
	defer g.close()
	var errno [1]byte
	if n, _ := g.ours.Read(errno[:]); n == 0 {
		return nil
	}
	return &fs.PathError{Op: "fork/exec", Path: g.program, Err: syscall.Errno(errno[0])}
}

func (g *gate) close() {
	if g != nil {
		_, _ = g.ours.Close(), g.theirs.Close()
	}
}

// Pass is the program of [Job.Gate], and takes the arguments that follow that command line. It becomes the rank's
// program once the launcher allows it, and returns only if it cannot. An error is one that the launcher was not told.
//
// Call it from an init function. Only the first thread is set to die with the launcher, and exec keeps the caller's.
func Pass(args []string) error {
	control := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := unix.Recvmsg(0, make([]byte, 1), control, 0)
	var input []int
	if messages, _ := unix.ParseSocketControlMessage(control[:size]); err == nil && len(messages) == 1 {
		input, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(input) != 1 || len(args) < 2 {
		return errors.New("no launcher has let this rank start")
	}
	unix.CloseOnExec(input[0])
	launcher, err := unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = unix.Dup2(input[0], 0)
	}
	if err != nil {
		return fmt.Errorf("cannot give the rank its input: %w", err)
	}
	errno, _ := errors.AsType[syscall.Errno](syscall.Exec(args[0], args[1:], os.Environ()))
	_, err = unix.Write(launcher, []byte{byte(errno)})
	return err
}

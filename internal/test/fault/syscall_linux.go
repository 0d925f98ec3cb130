package fault

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file fails system calls by seccomp, so that every step of a constructor can be made to fail, down
// to those inside the standard library.

// Injected is the error of a call that [FailNth] fails. Nothing retries it, and it is unlike any other.
const Injected = unix.ENOTRECOVERABLE

// A Call picks out system calls by their number and, if Arg is not zero, by one argument, counted from 1.
type Call struct {
	Name   string
	Number uint32
	Arg    uint32
	Value  uint32
}

// control passes commands from the child to its supervisor. Go never makes this call itself.
var control = Call{Number: unix.SYS_GETSID}

// Deny makes the calls fail in this process from now on, as a container's filter does.
func Deny(errno unix.Errno, calls ...Call) error {
	_, err := installFilter(calls, unix.SECCOMP_RET_ERRNO|uint32(errno), 0)
	return err
}

func installFilter(calls []Call, action uint32, flags uintptr) (fd int, err error) {
	const load, jumpIfEqual = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	var code []unix.SockFilter
	for _, c := range calls {
		second, value := uint32(0), c.Number
		if c.Arg != 0 {
			second, value = 8+8*c.Arg, c.Value // the low half of the argument
		}
		code = append(code,
			unix.SockFilter{Code: load}, unix.SockFilter{Code: jumpIfEqual, K: c.Number, Jf: 3},
			unix.SockFilter{Code: load, K: second}, unix.SockFilter{Code: jumpIfEqual, K: value, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET, K: action})
	}
	code = append(code, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})

	runtime.LockOSThread() // both calls must be made by one thread
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return -1, os.NewSyscallError("prctl", err)
	}
	program := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	flags |= unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	result, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return -1, os.NewSyscallError("seccomp", errno)
	}
	return int(result), nil
}

// supervisorSocket is the child's descriptor for passing its filter up.
const supervisorSocket = 3

// Submit hands this process's calls to the parent, which must be in [Supervise] with the same ones. They
// must not include a sendmsg with MSG_NOSIGNAL, nor any call that Go's runtime needs.
func Submit(calls []Call) error {
	filter, err := installFilter(slices.Concat(calls, []Call{control}), unix.SECCOMP_RET_USER_NOTIF, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	if err != nil {
		return err
	}
	err = unix.Sendmsg(supervisorSocket, []byte{0}, unix.UnixRights(filter), nil, unix.MSG_NOSIGNAL)
	return errors.Join(err, unix.Close(filter))
}

// FailNth runs work, and fails its nth use of one of the calls that were submitted, counting from 1. It
// reports whether there were that many.
func FailNth(call, n int, work func()) (failed bool) {
	_, _, _ = unix.Syscall(uintptr(control.Number), uintptr(call), uintptr(n), 0)
	work()
	left, _, _ := unix.Syscall(uintptr(control.Number), 0, 0, 0)
	return left == 0
}

// Supervise runs a command that calls Submit, and answers its calls until it ends.
func Supervise(command *exec.Cmd, calls []Call) error {
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	defer func() { _ = unix.Close(sockets[0]) }()
	theirs := os.NewFile(uintptr(sockets[1]), "supervisor")
	command.ExtraFiles = []*os.File{theirs}
	if err := errors.Join(command.Start(), theirs.Close()); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- command.Wait() }() // the filter hangs up only once the child has been reaped

	rights := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, _ := unix.Recvmsg(sockets[0], []byte{0}, rights, unix.MSG_CMSG_CLOEXEC)
	if messages, _ := unix.ParseSocketControlMessage(rights[:size]); len(messages) == 1 {
		filter, _ := unix.ParseUnixRights(&messages[0])
		answerCalls(filter[0], calls)
		_ = unix.Close(filter[0])
	}
	return <-ended
}

// These mirror the kernel's seccomp_notif and seccomp_notif_resp.
type (
	seccompNotif struct {
		id        uint64
		_         [2]uint32
		number, _ uint32
		_         uint64
		args      [6]uint64
	}
	seccompResponse struct {
		id    uint64
		value int64
		errno int32
		flags uint32
	}
)

func answerCalls(filter int, calls []Call) {
	// The ioctls fail if a signal has interrupted the call, which is then made again.
	ioctl := func(request uintptr, argument unsafe.Pointer) bool {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(filter), request, uintptr(argument))
		return errno == 0
	}
	var target Call
	var left int64 // uses of it, up to the one that fails
	for {
		events := []unix.PollFd{{Fd: int32(filter), Events: unix.POLLIN}}
		_, _ = unix.Poll(events, -1)
		if events[0].Revents&unix.POLLHUP != 0 {
			return
		}
		var n seccompNotif
		if events[0].Revents&unix.POLLIN == 0 || !ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)) {
			continue
		}
		v, nextTarget, nextLeft := seccompResponse{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}, target, left
		if n.number == control.Number {
			v.flags, v.value, nextTarget, nextLeft = 0, left, calls[n.args[0]], int64(n.args[1])
		} else if left > 0 && n.number == target.Number && (target.Arg == 0 || uint32(n.args[target.Arg-1]) == target.Value) {
			nextLeft--
			if nextLeft == 0 {
				v.flags, v.errno = 0, -int32(Injected)
			}
		}
		if ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&v)) {
			target, left = nextTarget, nextLeft
		}
	}
}

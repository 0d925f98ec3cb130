package memfd

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// Send passes the file along with a short message, which is not empty.
func Send(conn *net.UnixConn, message []byte, fd int) error {
	_, _, err := conn.WriteMsgUnix(message, unix.UnixRights(fd), nil)
	return err
}

// Receive fills message, and returns the file that came with it.
func Receive(conn *net.UnixConn, message []byte) (fd int, err error) {
	control := make([]byte, unix.CmsgSpace(4))
	n, controlSize, _, _, err := conn.ReadMsgUnix(message, control)
	if err != nil {
		return -1, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlSize])
	if err != nil {
		return -1, os.NewSyscallError("recvmsg", err)
	}
	var fds []int
	if len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0]) // another kind of message counts as none
	}
	if len(fds) != 1 || n != len(message) {
		Close(fds...)
		return -1, errors.New("the descriptor of the peer's memory did not arrive")
	}
	return fds[0], nil
}

// Close has no error, since nothing is written back.
func Close(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}

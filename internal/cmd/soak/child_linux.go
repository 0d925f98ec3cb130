package main

import "syscall"

// tiedToParent keeps Ctrl-C from a worker, and has the kernel kill it with its parent, since a stopped
// worker cannot see its input end.
func tiedToParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

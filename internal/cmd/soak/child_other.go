//go:build !linux

package main

import "syscall"

// tiedToParent keeps Ctrl-C from a worker. If the parent dies, a running worker sees its input end, and
// a stopped one gets SIGHUP and SIGCONT because its process group is orphaned.
func tiedToParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

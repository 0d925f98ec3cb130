//go:build !linux

package etcdtest

import "syscall"

// Only Linux can end a child when a test binary crashes.
func dieWithParent() *syscall.SysProcAttr { return nil }

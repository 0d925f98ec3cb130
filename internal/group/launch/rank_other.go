//go:build !linux

package launch

import "syscall"

func dieWithStarter(*syscall.SysProcAttr) {}

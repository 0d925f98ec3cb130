package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/test/fault"
)

// runInNamespaces runs this command again, as root of namespaces that reach no network.
func runInNamespaces(interrupt context.Context) error {
	again := exec.CommandContext(interrupt, "/proc/self/exe", os.Args[1:]...)
	again.Cancel = func() error { return again.Process.Signal(os.Interrupt) }
	again.Env, again.Stdout, again.Stderr = append(os.Environ(), hostsVariable+"=1"), os.Stdout, os.Stderr
	again.SysProcAttr = fault.AsUser(0)
	again.SysProcAttr.Cloneflags |= syscall.CLONE_NEWNET
	again.SysProcAttr.Setpgid, again.SysProcAttr.Pdeathsig = true, syscall.SIGKILL
	if err := again.Run(); err != nil {
		return fmt.Errorf("the soak in its namespaces: %w", err)
	}
	return nil
}

// hideNamespaces gives ip a directory of this soak's own for their names.
func hideNamespaces() error { return syscall.Mount("none", "/run", "tmpfs", 0, "") }

package fault

import (
	"fmt"
	"os/exec"
	"syscall"
)

// A Process is a child that can be frozen and killed.
type Process struct {
	command *exec.Cmd
}

// Start starts a command in a process group of its own. If this process dies while the child is frozen,
// the kernel then hangs the child up.
func Start(command *exec.Cmd) (*Process, error) {
	if command.SysProcAttr == nil {
		command.SysProcAttr = new(syscall.SysProcAttr)
	}
	command.SysProcAttr.Setpgid = true
	return &Process{command}, command.Start()
}

// Freeze returns once every thread of the process has stopped.
func (p *Process) Freeze() error {
	if err := p.command.Process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	var status syscall.WaitStatus
	_, err := syscall.Wait4(p.command.Process.Pid, &status, syscall.WUNTRACED, nil)
	if err == nil && !status.Stopped() {
		err = fmt.Errorf("the process has ended, with status %#x", status)
	}
	return err
}

// Thaw lets a frozen process go on.
func (p *Process) Thaw() error { return p.command.Process.Signal(syscall.SIGCONT) }

// Kill ends the process and waits for it. It is an error if the process had crashed by itself.
func (p *Process) Kill() error {
	if p.command.ProcessState != nil {
		return nil
	}
	_ = p.command.Process.Kill() // Wait reports a process that was gone already
	if err := p.command.Wait(); err != nil && p.command.ProcessState.ExitCode() != -1 {
		return fmt.Errorf("the process ended by itself: %w", err)
	}
	return nil
}

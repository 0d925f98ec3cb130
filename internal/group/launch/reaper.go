package launch

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// A reaper is a process that cleans up after a launcher that is killed. The zero one does nothing.
type reaper struct {
	command *exec.Cmd
	input   io.WriteCloser
}

func startReaper(commandLine []string, dir string) (reaper, error) {
	if len(commandLine) == 0 {
		return reaper{}, nil
	}
	command := exec.Command(commandLine[0], commandLine[1:]...)
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of a signal to the launcher's group
	input, err := command.StdinPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return reaper{}, err
	}
	r := reaper{command, input}
	r.send("%q\n", dir)
	return r, nil
}

func (r reaper) watch(group int)  { r.send("%d true\n", group) }
func (r reaper) forget(group int) { r.send("%d false\n", group) }

func (r reaper) send(format string, arg any) {
	if r.input != nil {
		_, _ = fmt.Fprintf(r.input, format, arg) // the job can do without its reaper
	}
}

func (r reaper) stop() {
	if r.input != nil {
		_, _ = r.input.Close(), r.command.Wait()
	}
}

// Reap is the program of [Job.Reaper]. Once its input ends, as it does when the launcher dies, it kills the ranks'
// process groups that are left and removes the job's directory.
func Reap(input io.Reader) error {
	var dir string
	if _, err := fmt.Fscanf(input, "%q\n", &dir); err != nil {
		return fmt.Errorf("the input is not a launcher's: %w", err)
	}
	groups := map[int]bool{}
	for {
		var group int
		var live bool
		if _, err := fmt.Fscanln(input, &group, &live); err != nil {
			break
		}
		groups[group] = live
	}
	for group, live := range groups {
		if live && group > 1 { // kill takes -1 for every process
			_ = unix.Kill(-group, unix.SIGKILL)
		}
	}
	return os.RemoveAll(dir)
}

package launch

import (
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const asGate = "as-gate"

func init() {
	if len(os.Args) > 1 && os.Args[1] == asGate {
		_ = Pass(os.Args[2:])
		os.Exit(1)
	}
}

func gateLine() []string { return []string{Must(os.Executable()), asGate} }

// A slowInput is that of a reaper, and calls itself before each message arrives.
type slowInput func()

func (s slowInput) Write(p []byte) (int, error) { s(); return len(p), nil }
func (slowInput) Close() error                  { return nil }

func TestAProgramWaitsUntilTheReaperKnowsOfIt(t *testing.T) {
	mark := filepath.Join(t.TempDir(), "mark")
	var early error
	slow := slowInput(func() {
		time.Sleep(2 * Pause)
		_, early = os.Stat(mark)
	})
	fail := func(err error) { t.Error(err) }
	r := Must(startRank(0, exec.Command("touch", mark), newOutput(nil, nil, false, fail), gateLine(), reaper{input: slow}))
	r.supervise(Context(t), Pause, fail)
	WantError(t, early, fs.ErrNotExist)
	Must(os.Stat(mark))
}

func TestAProgramNeverRunsIfTheLauncherGoesFirst(t *testing.T) {
	command := exec.CommandContext(Context(t), "true")
	g := Must(newGate(gateLine(), command))
	Check(t, command.Start())
	g.close()
	WantError(t, command.Wait(), nil, "exit status 1")
}

func TestAGateChangesNothingForTheProgram(t *testing.T) {
	inherited := Must(syscall.Open(os.DevNull, syscall.O_RDONLY, 0))
	defer func() { Check(t, syscall.Close(inherited)) }()
	seenThrough := func(gate []string) []byte {
		readEnd, writeEnd := pipe(t)
		Must(writeEnd.WriteString("input\n"))
		Check(t, writeEnd.Close())
		job := script(1, `echo $0; cat; ls /dev/fd; ulimit -n; env | grep -v -e ^FERRY_ROOT -e ^FERRY_SECRET`)
		job.Gate, job.Stdin, job.Env = gate, readEnd, []string{"EXTRA=a b"}
		return []byte(outputOf(t, job))
	}
	WantBytes(t, seenThrough(gateLine()), seenThrough(nil))

	job := script(2, `echo "read $(cat)"`)
	job.Gate = gateLine()
	wantLines(t, outputOf(t, job), "read \n", "read \n")
}

func TestAGateChangesNoError(t *testing.T) {
	unknown := TempFile(t, "unknown", []byte("no program"))
	Check(t, os.Chmod(unknown, 0o700))
	for _, program := range []string{"ferry-absent", "./absent", t.TempDir(), unknown} {
		job := Job{Size: 3, Program: program, Stdout: io.Discard}
		want := job.Run(Context(t))
		job.Gate = gateLine()
		WantError(t, job.Run(Context(t)), nil, want.Error())
	}
}

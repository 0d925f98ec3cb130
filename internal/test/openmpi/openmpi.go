// Package openmpi lets tests run programs under a real Open MPI. Its own tests compare Ferry's results and
// speed with Open MPI's:
//
//	.ci/openmpi go test ./internal/test/openmpi
//	.ci/openmpi go test -run '^$' -bench BesideOpenMPI ./internal/test/openmpi
//	.ci/openmpi go test -run '^$' -bench SmallBesideUCX ./internal/test/openmpi
package openmpi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const prefixVariable = "FERRY_TEST_OPENMPI"

// An Installation is Open MPI with UCX and UCC.
type Installation struct{ prefix string }

// Find returns the installation that FERRY_TEST_OPENMPI names, or skips the test.
func Find(t testing.TB) Installation {
	t.Helper()
	prefix := os.Getenv(prefixVariable)
	if prefix == "" {
		Lacks(t, "Open MPI", errors.New(prefixVariable+" is not set"))
	}
	if output, err := isolated(Context(t), os.DevNull, "true").CombinedOutput(); err != nil {
		Lacks(t, "namespaces to run Open MPI in", fmt.Errorf("%w: %s", err, output))
	}
	return Installation{prefix}
}

// Bin is the directory of mpirun.
func (i Installation) Bin() string { return filepath.Join(i.prefix, "bin") }

// Compile builds a C file against Open MPI, and returns the program.
func (i Installation) Compile(t testing.TB, source string) string {
	t.Helper()
	program, lib := filepath.Join(t.TempDir(), "program"), filepath.Join(i.prefix, "lib")
	// conda-forge's mpicc wants conda-forge's compiler.
	output, err := exec.CommandContext(Context(t), "cc", "-O2", "-Wall", "-Wextra", "-Werror", "-o", program, source,
		"-I"+filepath.Join(i.prefix, "include"), "-L"+lib, "-Wl,-rpath,"+lib, "-Wl,--allow-shlib-undefined", "-lmpi").CombinedOutput()
	if err != nil {
		t.Fatalf("cannot compile %s: %v\n%s", source, err, output)
	}
	return program
}

// Mpirun runs ranks of a program, as [Isolate] does. The arguments are mpirun's.
func (i Installation) Mpirun(t testing.TB, ranks int, args ...string) Outcome {
	t.Helper()
	mpirun := []string{filepath.Join(i.Bin(), "mpirun"), "--allow-run-as-root", "-n", strconv.Itoa(ranks)}
	return Isolate(t, append(mpirun, args...)...)
}

// An Outcome is what a command has printed and sent.
type Outcome struct {
	Stdout        string
	LoopbackBytes int64
}

// Isolate runs a command with no network but a loopback of its own, since Open MPI listens on every
// interface. A failure ends the test, and no process outlives the command.
func Isolate(t testing.TB, args ...string) Outcome {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	dir := ShortTempDir(t)
	traffic := filepath.Join(dir, "traffic")
	var stdout, stderr bytes.Buffer
	command := isolated(ctx, traffic, args...)
	command.Env = append(os.Environ(), "TMPDIR="+dir)
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); err != nil {
		t.Fatalf("%s: %v\n%s%s", strings.Join(args, " "), errors.Join(err, ctx.Err()), &stdout, &stderr)
	}
	outcome := Outcome{Stdout: stdout.String()}
	_, counters, _ := strings.Cut(string(Must(os.ReadFile(traffic))), " lo:")
	Check(t, ErrOf(fmt.Sscan(counters, &outcome.LoopbackBytes)))
	return outcome
}

// isolated leaves the interfaces' counters in the file traffic. Open MPI names its shared memory after
// process IDs, which repeat from one namespace to the next, so each has its own /dev/shm.
func isolated(ctx context.Context, traffic string, args ...string) *exec.Cmd {
	const script = `PATH=$PATH:/usr/sbin ip link set lo up && mount -t tmpfs none /dev/shm && "$@" && cat /proc/net/dev >"$0"`
	return exec.CommandContext(ctx, "unshare", append([]string{
		"--map-root-user", "--net", "--ipc", "--pid", "--mount-proc", "--kill-child", "sh", "-c", script, traffic,
	}, args...)...)
}

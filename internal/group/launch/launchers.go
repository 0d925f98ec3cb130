package launch

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/conn/hostaddr"
)

const torchrunSizeVariable = "WORLD_SIZE"

// TORCHELASTIC_RUN_ID is no secret: it is "none" by default, and often a job's number.
var torchrun = launcher{
	name: "torchrun", rank: "RANK", sizes: []string{torchrunSizeVariable}, root: torchrunRoot,
	spurious: func(env environment) bool { return env.get(torchrunSizeVariable) == "" }, // RANK alone may mean anything
}

// torchrunRoot is one port above that of PyTorch's own store.
func torchrunRoot(env environment) (string, error) {
	const hostVariable, portVariable = "MASTER_ADDR", "MASTER_PORT"
	host, portText := strings.Trim(env.get(hostVariable), "[]"), env.get(portVariable)
	port, err := strconv.Atoi(portText)
	switch {
	case host == "" && portText == "":
		return "", nil
	case host == "":
		return "", env.lacks(hostVariable, portVariable)
	case portText == "":
		return "", env.lacks(portVariable, hostVariable)
	case !hostaddr.IsHost(host):
		return "", env.malformed(hostVariable, "a host's name or address")
	case err != nil || port < 1 || port >= math.MaxUint16:
		return "", env.malformed(portVariable, "a port from 1 to 65534, so that Ferry can use the next")
	}
	return net.JoinHostPort(host, strconv.Itoa(port+1)), nil
}

const mpiSizeVariable = "OMPI_COMM_WORLD_SIZE"

var mpirun = launcher{
	name: "mpirun", rank: "OMPI_COMM_WORLD_RANK", sizes: []string{mpiSizeVariable}, root: mpirunRoot, secret: mpirunSecret,
}

func mpirunRoot(env environment) (string, error) {
	dir, err := mpirunDirectory(env)
	if root := filepath.Join(dir, "ferry-root"); dir != "" && len(root) <= socketdir.MaxPath {
		return root, nil
	}
	return "", err
}

// mpirunSecret has the ranks make their own, since Open MPI 5 hands them nothing random.
func mpirunSecret(env environment) ([]byte, error) {
	dir, err := mpirunDirectory(env)
	if dir == "" {
		return nil, err
	}
	secret, err := agreeOnSecret(filepath.Join(dir, "ferry-secret"))
	if err != nil {
		return nil, fmt.Errorf("cannot share a secret in mpirun's directory, so set %s: %w", SecretVariable, err)
	}
	return secret, nil
}

// mpirunDirectory is the one that mpirun makes for a job and removes after it. It is "" unless every rank is
// on this host, and no other user can enter the directory or put another in its place.
func mpirunDirectory(env environment) (string, error) {
	const localSizeVariable = "OMPI_COMM_WORLD_LOCAL_SIZE"
	if env.get(localSizeVariable) == "" {
		return "", nil
	}
	localSize, err := env.number(localSizeVariable, 1)
	if err != nil {
		return "", err
	}
	size, _ := env.number(mpiSizeVariable, 1) // checked before
	dir := filepath.Dir(env.get("OMPI_FILE_LOCATION"))
	if localSize != size || !filepath.IsAbs(dir) || !isOurs(dir, 0o077) || !isOurs(filepath.Dir(dir), 0o022) {
		return "", nil
	}
	return dir, nil
}

func isOurs(dir string, forbidden fs.FileMode) bool {
	info, err := os.Lstat(dir)
	return err == nil && info.IsDir() && info.Mode()&forbidden == 0 && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// agreeOnSecret returns what the first caller proposed. A link appears whole, and never replaces another.
func agreeOnSecret(path string) ([]byte, error) {
	proposal := path + "-" + rand.Text()
	defer os.Remove(proposal) //nolint:errcheck // it goes with the directory
	if err := os.WriteFile(proposal, []byte(rand.Text()), 0o600); err != nil {
		return nil, err
	}
	if err := os.Link(proposal, path); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return os.ReadFile(path)
}

const (
	slurmRankVariable     = "SLURM_PROCID"
	slurmJobVariable      = "SLURM_JOB_ID"
	slurmStepVariable     = "SLURM_STEP_ID"
	slurmStepSizeVariable = "SLURM_STEP_NUM_TASKS"
)

// A step may have fewer tasks and nodes than its job, so its variables come first.
var slurm = launcher{
	name: "Slurm", rank: slurmRankVariable, sizes: []string{slurmStepSizeVariable, "SLURM_NTASKS"}, root: slurmRoot,
	spurious: func(env environment) bool { return InSlurmShell(env) },
}

// InSlurmShell reports whether this is a job's batch script or interactive shell. It has the variables of
// task 0, but no other task is coming.
func InSlurmShell(getenv func(string) string) bool {
	env := environment(getenv)
	return env.get(slurmRankVariable) != "" && (outsideSrun(env) || env.get("SLURM_PTY_PORT") != "")
}

// outsideSrun is not true under srun --pty, which may have started a shell or the ranks themselves.
func outsideSrun(env environment) bool {
	const firstSpecialStep = 0xfffffff0 // such as that of salloc's shell
	step, _ := strconv.ParseUint(env.get(slurmStepVariable), 10, 32)
	inScript := env.get(slurmJobVariable) != "" && env.firstSet(slurmStepVariable, slurmStepSizeVariable) == ""
	return inScript || step >= firstSpecialStep
}

// The ports lie below torchrun's and the ephemeral ones. The stride keeps apart the steps of jobs that were
// submitted together, and shares no factor with the count.
const slurmFirstPort, slurmPorts, slurmJobStride = 20000, 9000, 61

func slurmRoot(env environment) (string, error) {
	nodes := env.firstSet("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST")
	if nodes == "" || env.get(slurmJobVariable) == "" {
		return "", nil
	}
	host := firstHost(env.get(nodes))
	if !hostaddr.IsHost(host) {
		return "", env.malformed(nodes, "a list of hosts such as gpu[01-04,07],login")
	}
	job, err := env.number(slurmJobVariable, 0)
	var step int
	if err == nil && env.get(slurmStepVariable) != "" {
		step, err = env.number(slurmStepVariable, 0)
	}
	if err != nil {
		return "", err
	}
	port := slurmFirstPort + (job%slurmPorts*slurmJobStride+step%slurmPorts)%slurmPorts
	return net.JoinHostPort(host, strconv.Itoa(port)), nil
}

var hostRanges = regexp.MustCompile(`\[(\d+)[\d,-]*\]`)

// firstHost turns "rack[2-3]-gpu[07,09],login" into "rack2-gpu07".
func firstHost(list string) string {
	host, _, _ := strings.Cut(hostRanges.ReplaceAllString(list, "$1"), ",")
	return strings.TrimSpace(host)
}

package launch

import (
	"net"
	"regexp"
	"strconv"
	"strings"

	"github.com/ferry-xfer/ferry/internal/conn/hostaddr"
)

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

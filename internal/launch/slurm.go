package launch

import (
	"net"
	"regexp"
	"strconv"
	"strings"
)

// A step may have fewer tasks and nodes than its job, so its variables come first.
var slurm = launcher{
	name: "Slurm", rank: "SLURM_PROCID", sizes: []string{"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}, root: slurmRoot,
}

// The ports lie below torchrun's and the ephemeral ones. The stride keeps apart the steps of jobs that were
// submitted together, and shares no factor with the count.
const slurmFirstPort, slurmPorts, slurmJobStride = 20000, 9000, 61

func slurmRoot(env environment) (string, error) {
	const jobVariable, stepVariable = "SLURM_JOB_ID", "SLURM_STEP_ID"
	nodes := env.firstSet("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST")
	if nodes == "" || env.get(jobVariable) == "" {
		return "", nil
	}
	host := firstHost(env.get(nodes))
	if !isHost(host) {
		return "", env.malformed(nodes, "a list of hosts such as gpu[01-04,07],login")
	}
	job, err := env.number(jobVariable, 0)
	var step int
	if err == nil && env.get(stepVariable) != "" {
		step, err = env.number(stepVariable, 0)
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

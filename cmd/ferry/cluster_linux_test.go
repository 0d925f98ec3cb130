package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ferry-xfer/ferry/internal/doctor/cluster"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	"github.com/ferry-xfer/ferry/internal/test/openmpi"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// srun stands in for Slurm's: it sets its variables, and exits as the worst of the tasks does.
const srun = `#!/bin/sh
while :; do
	case $1 in
	--nodes) nodes=$2; shift ;;
	--ntasks-per-node) each=$2; shift ;;
	--*) ;;
	*) break ;;
	esac
	shift
done
export SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NODELIST="node[0-$((nodes - 1))]" SLURM_STEP_NUM_TASKS=$((nodes * each))
for task in $(seq 0 $((nodes * each - 1))); do
	SLURM_PROCID=$task on node$((task / each)) "$@" &
	tasks="$tasks $!"
done
for task in $tasks; do wait $task || status=$?; done
exit ${status:-0}
`

// loginNode is a terminal from which ferry, srun and any mpirun in path reach the cluster's hosts.
func loginNode(t *testing.T, c *fault.Cluster, path ...string) terminal {
	Check(t, os.WriteFile(filepath.Join(c.Bin, "srun"), []byte(srun), 0o700))
	Check(t, os.Symlink(Must(os.Executable()), filepath.Join(c.Bin, "ferry")))
	return terminal{t, t.TempDir(), []string{
		"PATH=" + strings.Join(append(path, c.Bin, os.Getenv("PATH")), ":"), "TMPDIR=" + ShortTempDir(t), "FERRY_SECRET=hunter2, and long enough",
		"PRTE_MCA_plm_ssh_agent=on", "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
	}}
}

// fromTheGuide returns its first command that has those words.
func fromTheGuide(t *testing.T, launcher, command string) string {
	line := regexp.MustCompile(`(?m)^(\S+=\S+ )?` + launcher + ` .* ferry ` + command + `.*$`).Find(Must(os.ReadFile("../../docs/guides/qualify.md")))
	if line == nil {
		t.Fatalf("the guide does not run %s under %s", command, launcher)
	}
	return string(line)
}

func (t terminal) shell(status int, line string) string {
	t.Helper()
	command := t.command("sh", "-c", line)
	command.SysProcAttr, command.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, Patience
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGTERM) } // the launcher too
	output, _ := command.Output()
	if command.ProcessState.ExitCode() != status {
		t.Fatalf("%s: %v\n%s%s", line, command.ProcessState, output, command.Stderr)
	}
	return string(output)
}

func (t terminal) clusterReport() (report cluster.Report) {
	t.Helper()
	data, page := Must(os.ReadFile(filepath.Join(t.dir, "ferry-doctor.json"))), Must(os.ReadFile(filepath.Join(t.dir, "ferry-doctor.html")))
	if both := string(data) + string(page); strings.Contains(both, "hunter2") || strings.Contains(both, "ferry1/") {
		t.Errorf("the report has a credential: %s", both)
	}
	Check(t, json.Unmarshal(data, &report))
	return report
}

func wantFailures(t *testing.T, report cluster.Report, want ...string) {
	t.Helper()
	var got []string
	for _, f := range report.Findings {
		if f.Status == "failed" {
			got = append(got, fmt.Sprint(f.Problem, " ", f.Where))
		}
	}
	if !slices.Equal(got, want) || report.OK != (want == nil) {
		t.Errorf("got %q, want %q: %+v", got, want, report.Findings)
	}
}

func findsASlowNICAndABrokenOne(t *testing.T, launcher string, path ...string) {
	c, ok := fault.NewCluster(t, 3, 3, "400mbit")
	if !ok {
		return
	}
	c.Slow("node1", 1, "20mbit")
	c.Cut("node2", 2)
	sh := loginNode(t, c, path...)
	wantText(t, sh.shell(1, fromTheGuide(t, launcher, "doctor")+" --duration 10ms"), "broken   tcp eth2 on node2: 2 tests", "3 hosts, 3 rails and 9 tests: 1 failure")
	report := sh.clusterReport()
	wantFailures(t, report, "broken tcp eth2 on node2")
	// A busy machine may make others seem slow too.
	if !slices.ContainsFunc(report.Findings, func(f cluster.Finding) bool {
		return f.Problem == cluster.Slow && slices.Equal(f.Hosts, []string{"node1"}) && slices.Contains(f.Rails, "tcp eth1")
	}) {
		t.Errorf("got %+v", report.Findings)
	}
}

func TestDoctorUnderSlurmFindsASlowNICAndABrokenOne(t *testing.T) {
	t.Parallel()
	findsASlowNICAndABrokenOne(t, "srun")
}

func TestDoctorUnderMpirunFindsASlowNICAndABrokenOne(t *testing.T) {
	t.Parallel()
	findsASlowNICAndABrokenOne(t, "mpirun", openmpi.Find(t).Bin())
}

func TestDoctorUnderRunTakesTheRanksOfAHostForOne(t *testing.T) {
	t.Parallel()
	c, ok := fault.NewCluster(t, 2, 3, "400mbit")
	if !ok {
		return
	}
	sh := loginNode(t, c)
	sh.shell(0, `FERRY_INTERFACES='eth[01]' ferry run -n 3 -- sh -c 'on node$((FERRY_RANK % 2)) ferry doctor --duration 10ms --rails eth1'`)
	report := sh.clusterReport()
	wantFailures(t, report)
	if got := fmt.Sprint(report.Hosts[0].Name, report.Hosts[0].Ranks, report.Summary()); !strings.HasPrefix(got, "node0[0 2]2 hosts, 1 rail and 1 test") {
		t.Fatalf("got %s", got)
	}
	if test := report.Rails[0].Tests[0]; min(test.Write, test.Read, test.Latency) <= 0 || !test.Encrypted || len(report.Hosts[1].Doctor.Checks) == 0 || len(report.Hosts[1].NICs) != 2 {
		t.Errorf("got %+v and %+v", test, report.Hosts[1])
	}
}

func movesAKVCacheBetweenHosts(t *testing.T, launcher string, path ...string) {
	library := cudatest.Library(t)
	c, ok := fault.NewCluster(t, 2, 1, "400mbit")
	if !ok {
		return
	}
	sh := loginNode(t, c, path...)
	sh.env = append(sh.env, "LD_LIBRARY_PATH="+filepath.Dir(library))
	row := kvRow(t, sh.shell(0, fromTheGuide(t, launcher, "bench kv")+" --isl 16 --num_iter 1 --total_buffer_size 4M --format json"))
	if got := fmt.Sprint(row.RankHosts, row.RankRoles, row.Path, " ", row.Encrypted, " ", row.Bytes); got != "[node0 node0 node1 node1] [prefill prefill decode decode]tcp true 2097152" {
		t.Errorf("got %s: %+v", got, row)
	}
	if gpus := row.RankGPUs; gpus[0] == gpus[1] || gpus[2] == gpus[3] {
		t.Errorf("got %v", gpus)
	}
}

func TestKVUnderSlurmMovesACacheBetweenHosts(t *testing.T) {
	t.Parallel()
	movesAKVCacheBetweenHosts(t, "srun")
}

func TestKVUnderMpirunMovesACacheBetweenHosts(t *testing.T) {
	t.Parallel()
	movesAKVCacheBetweenHosts(t, "mpirun", openmpi.Find(t).Bin())
}

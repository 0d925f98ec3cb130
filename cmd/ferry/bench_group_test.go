package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/bench"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const briefly = " --num_iter 2 --warmup_iter 1"

func TestGroupRowsHaveTheirFields(t *testing.T) {
	t.Parallel()
	for flags, want := range map[string]map[string]any{
		"pingpong --transport tcp --max_block_size 8": {"operation": "pingpong", "ranks": 2.0, "size": 8.0, "path": "tcp", "type": nil},
		"barrier -n 1": {"ranks": 1.0, "size": 0.0, "path": "local", "bus_gb_per_s": 0.0, "verified": false},
		"reduce -n 3 --root 2 --type bfloat16 --op max --in_place --start_block_size 101 --max_block_size 101": {
			"ranks": 3.0, "hosts": 1.0, "size": 100.0, "iterations": 2.0, "verified": true,
			"root": 2.0, "type": "bfloat16", "op": "max", "in_place": true,
		},
	} {
		rows := benchRows(t, flags+briefly)
		if len(rows) != 1 || rows[0]["latency_us"] == nil || rows[0]["bus_gb_per_s"] == nil {
			t.Fatalf("%s: got %v", flags, rows)
		}
		for field, value := range want {
			if rows[0][field] != value {
				t.Errorf("%s: %s is %v, want %v", flags, field, rows[0][field], value)
			}
		}
	}
}

func TestUnderALauncherBenchIsOneRank(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t}
	under := func(flags string) []string {
		return append([]string{"run", "-n", "3", Must(os.Executable()), "bench"}, strings.Fields(flags+briefly)...)
	}
	table := sh.succeeds(under("allreduce --max_block_size 16")...)
	wantText(t, table, "[0] allreduce: ranks 3, hosts 1, type float32, op sum\n", "Bus GB/s", "yes")
	if strings.Count(table, "\n") != 5 || strings.Count(table, "[0]") != 5 {
		t.Errorf("got %q", table)
	}
	sh.fails("--ranks is 2, but the launcher has started 3", under("barrier -n 2")...)
	if all := sh.fails("[0] Error: rank 0: --root is 3", under("gather --root 3")...); strings.Count(all, "--root") != 1 {
		t.Errorf("got %q", all)
	}
}

func TestWhoStartsTheRanks(t *testing.T) {
	const task = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4 "
	for _, c := range []struct {
		variables string
		ranks     int // zero if -n is not given
		want      string
	}{
		{"", 0, "starts its own"},
		{"WORLD_SIZE=4", 0, "starts its own"},
		{"RANK=1 WORLD_SIZE=4", 4, "rank 1 of 4"},
		{"OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3", 0, "rank 2 of 3"},
		{"FERRY_RANK=0", 0, "FERRY_SIZE"},
		{"FERRY_RANK=0 FERRY_SIZE=1", 0, "rank 0 of 1"},
		{"FERRY_RANK=0 FERRY_SIZE=1", 3, "starts its own"},
		{task, 0, "put srun in front"},
		{task, 4, "put srun in front"},
		{task + "SLURM_STEP_ID=4294967290", 0, "put srun in front"},
		{task + "SLURM_STEP_ID=0 SLURM_PTY_PORT=1", 0, "put srun in front"},
		{task + "FERRY_RANK=1 FERRY_SIZE=2", 0, "rank 1 of 2"},
		{task + "SLURM_STEP_ID=0", 0, "rank 0 of 4"},
		{task + "SLURM_STEP_ID=0", 2, "the launcher has started 4"},
	} {
		t.Run(c.variables, func(t *testing.T) {
			for variable := range strings.FieldsSeq(c.variables) {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv(name, value)
			}
			var said strings.Builder
			switch rankConfig, err := findRank(c.ranks, c.ranks > 0, &said); {
			case err != nil:
				said.WriteString(err.Error())
			case rankConfig == nil:
				said.WriteString("starts its own")
			default:
				fmt.Fprintf(&said, "rank %d of %d", rankConfig.Rank, rankConfig.Size)
			}
			wantText(t, said.String(), c.want)
		})
	}
}

func TestBadGroupFlagsAreNamed(t *testing.T) {
	allMemory := fmt.Sprint(Must(bench.PhysicalMemory()))
	for flags, cause := range map[string]string{
		"pingpong -n 3":                             "pingpong takes 2 ranks, not 3",
		"pingpong --type int8":                      "unknown flag: --type",
		"barrier -n 0":                              "--ranks is 0",
		"barrier --transport mail":                  `--transport="mail"`,
		"barrier --format xml":                      `--format is "xml"`,
		"barrier --num_iter 0":                      "--num_iter is 0",
		"barrier --warmup_iter -1":                  "--warmup_iter is -1",
		"allreduce --type half":                     `--type is "half"`,
		"allreduce --op mean":                       `--op is "mean"`,
		"allreduce --step_factor 1":                 "--step_factor is 1",
		"allreduce --start_block_size 0":            "--start_block_size is 0",
		"allreduce --start_block_size " + allMemory: "do not fit",
		"allgather -n 4 --max_block_size 8":         "--max_block_size reaches 16 bytes",
		"broadcast --root 2":                        "--root is 2",
		"allreduse":                                 `unknown command "allreduse"`,
	} {
		WantError(t, ErrOf(benchHere(t, flags)), nil, cause)
	}
}

func TestAnInterruptStopsEveryRank(t *testing.T) {
	t.Parallel()
	temp := ShortTempDir(t)
	command := terminal{T: t, env: []string{"TMPDIR=" + temp}}.ferry("bench", "allreduce")
	output := bufio.NewReader(Must(command.StdoutPipe()))
	Check(t, command.Start())
	Must(output.ReadString('\n'))
	Check(t, command.Process.Signal(os.Interrupt))
	Must(io.ReadAll(output))
	WantError(t, command.Wait(), nil, "exit status 1")
	WantBytes(t, fmt.Append(nil, command.Stderr), []byte("Error: interrupt signal received\n"))
	if left := Must(filepath.Glob(temp + "/ferry-run-*")); len(left) > 0 {
		t.Errorf("%q is left", left)
	}
}

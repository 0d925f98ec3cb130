package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/test/testkit"
)

const commandVariable = "FERRY_TEST_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(commandVariable) != "" {
		main()
	}
	forgetSettings()
	leaktest.Main(m)
}

// forgetSettings keeps the developer's own variables from the tests, and from the commands that they start.
func forgetSettings() {
	for _, assignment := range os.Environ() {
		if name, _, _ := strings.Cut(assignment, "="); strings.HasPrefix(name, "FERRY_") && !strings.HasPrefix(name, "FERRY_TEST_") {
			_ = os.Unsetenv(name)
		}
	}
}

func benchProcess(t *testing.T, flags string) *exec.Cmd {
	command := exec.CommandContext(t.Context(), os.Args[0], strings.Fields("bench "+flags)...)
	command.Env = append(os.Environ(), commandVariable+"=1", testkit.RaceOptions())
	command.Stderr = new(bytes.Buffer)
	return command
}

// benchHere runs a command line that starts no process in this one, which is quicker. It returns all that is printed.
func benchHere(t *testing.T, flags string) (said string, err error) {
	var output strings.Builder
	root := rootCommand()
	root.SetOut(&output)
	root.SetErr(&output)
	err = execute(t.Context(), root, strings.Fields("bench "+flags))
	return output.String(), err
}

func benchRows(t *testing.T, flags string) (rows []map[string]any) {
	command := benchProcess(t, "--format json "+flags)
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, command.Stderr)
	}
	for line := range bytes.Lines(output) {
		var row map[string]any
		if err := json.Unmarshal(line, &row); err != nil {
			t.Fatalf("%v: %s", err, line)
		}
		rows = append(rows, row)
	}
	return rows
}

func TestMappedMemoryIsReadByAMapping(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("mapping needs Linux")
	}
	rows := benchRows(t, "--memory mapped --op_type READ --notify --start_block_size 1M --max_block_size 1M --num_iter 2 --warmup_iter 0")
	if row := rows[0]; row["path"] != "mapped" || row["fallback"] != nil || row["verified"] != true || row["notify"] != true {
		t.Fatalf("got %+v", row)
	}
}

func TestRowsAddUp(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ path, baseline, flags string }{
		{"shm", "plain copy", "--op_type WRITE --layout scatter --memory alloc"},
		{"shm", "plain copy", "--op_type read --num_threads 3 --pipeline_depth 2"},
		{"tcp", "plain socket", "--op_type READ --layout scatter --num_threads 2"},
		{"tcp", "plain socket", "--op_type WRITE --pipeline_depth 2 --notify"},
	} {
		t.Run(c.path+" "+c.flags, func(t *testing.T) {
			if c.path == "shm" && runtime.GOOS != "linux" {
				t.Skip("shared memory needs Linux")
			}
			rows := benchRows(t, c.flags+" --transport "+c.path+" --baseline --num_iter 3 --warmup_iter 0 --total_buffer_size 1M"+
				" --start_block_size 250 --max_block_size 400 --start_batch_size 600 --max_batch_size 1200")
			if len(rows) != 2 {
				t.Fatalf("got %d rows", len(rows))
			}
			for i, row := range rows {
				number := func(key string) float64 { value, _ := row[key].(float64); return value }
				block, batch := 250.0, float64(int(600)<<i)
				consistent := number("block_size") == block && number("batch_size") == batch &&
					number("requests") == 3 && number("bytes") == 3*block*batch && row["target_bytes"] == row["bytes"] &&
					math.Abs(number("gbps")*number("seconds")*1e9/number("bytes")-1) < 1e-6 &&
					0 < number("latency_p50_us") && number("latency_p50_us") <= number("latency_p99_us") &&
					0 < number("latency_mean_us") && number("latency_mean_us") <= number("seconds")*1e6 &&
					row["path"] == c.path && row["verified"] == true &&
					row["baseline"] == c.baseline && number("baseline_gbps") > 0 && number("ratio") > 0 &&
					number("cpu_seconds_per_gb") > 0 && number("baseline_cpu_seconds_per_gb") > 0
				if !consistent {
					t.Errorf("row %d is %v", i, row)
				}
			}
		})
	}
}

func TestATinyRequestIsSetBesideARoundTrip(t *testing.T) {
	t.Setenv("GOMAXPROCS", "1")
	row := benchRows(t, "--max_block_size 8 --num_iter 1 --warmup_iter 1 --baseline --check_consistency=false")[0]
	if trips, _ := row["round_trips"].(float64); row["baseline"] != "socket round trip" || trips <= 0 || row["verified"] != false {
		t.Fatalf("got %v", row)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for flags, cause := range map[string]string{
		"--op_type COPY":                `--op_type is "COPY", and must be WRITE or READ`,
		"--transport mail":              "--transport",
		"--layout cold":                 "--layout",
		"--memory gpu":                  "--memory",
		"--format xml":                  "--format",
		"--num_iter 0":                  "--num_iter is 0",
		"--warmup_iter -1":              "--warmup_iter is -1",
		"--num_threads 0":               "--num_threads is 0",
		"--pipeline_depth -2":           "--pipeline_depth is -2",
		"--start_block_size 0":          "--start_block_size is 0",
		"-layout scatter -op_type COPY": "--op_type",
		"--nobaseline --layout scatter --op_type COPY":              "--op_type",
		"--backend POSIX --notify":                                  "--notify needs another process",
		"--num_itre 5":                                              "unknown flag: --num_itre",
		"--start_block_size 8192 --max_block_size 4096":             "--max_block_size is 4096",
		"--max_block_size 8192 --total_buffer_size 4096":            "--total_buffer_size is 4096",
		"--start_batch_size 16000000":                               "need more than this machine's",
		"--backend POSIX --layout scatter --total_buffer_size 900T": "do not fit",

		"--backend INFINIA":      `--backend is "INFINIA", which Ferry lacks`,
		"--backend Mooncake":     `"Mooncake", which Ferry lacks`,
		"--backend UXC":          `--backend is "UXC"`,
		"--worker_type nvshmem":  "nvshmem, which Ferry lacks",
		"--use_device_api":       "--use_device_api",
		"--gds_batch_limit many": "--gds_batch_limit",
		"--num_initiator_dev 2":  "--scheme pairwise needs as many",
		"--scheme tp --num_initiator_dev 2 --num_target_dev 3": "multiple",
		"--scheme ring":                         "--scheme",
		"--large_blk_iter_ftr 0 --num_iter 1":   "--large_blk_iter_ftr is 0",
		"--use_hugepages --memory register":     "means --memory alloc",
		"--target_seg_type VRAM --baseline":     "--baseline",
		"--runtime_type MPI":                    "--runtime_type",
		"--runtime_type ASIO --asio_port 65536": "--asio_port",
		"--runtime_type ASIO --baseline":        "--baseline",
		"--etcd_endpoints ftp://127.0.0.1:1":    "--etcd_endpoints",
		"--transport rdma --device_list a,a":    "--device_list",
		"--config_file nowhere.toml":            "nowhere.toml",
	} {
		if said, err := benchHere(t, flags); err == nil || said != "" || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v and %q", flags, err, said)
		}
	}
}

func TestAnInterruptStopsBothProcesses(t *testing.T) {
	t.Parallel()
	command := benchProcess(t, "--max_block_size 4096 --num_iter 2000000000")
	output, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil || !bufio.NewScanner(output).Scan() {
		t.Fatalf("it did not start: %v", err)
	}
	if err := command.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	// Wait returns only once the target has closed standard error too.
	err = command.Wait()
	if message := command.Stderr.(*bytes.Buffer).String(); command.ProcessState.ExitCode() != 1 || !strings.Contains(message, "interrupt") {
		t.Fatalf("got %v and %q", err, message)
	}
}

package main

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// benchSays runs a sweep, and returns all that it printed and, if it failed, the same as an error.
func benchSays(command *exec.Cmd) (string, error) {
	output, err := command.Output()
	said := string(output) + command.Stderr.(*bytes.Buffer).String()
	if err != nil {
		return said, errors.New(said)
	}
	return said, nil
}

// wantBenchRows checks that each row has the given fields, and has moved and verified what it should.
func wantBenchRows(t *testing.T, rows []map[string]any, count int, fields map[string]any) {
	t.Helper()
	if len(rows) != count {
		t.Fatalf("got %d rows, want %d", len(rows), count)
	}
	for _, row := range rows {
		number := func(key string) float64 { value, _ := row[key].(float64); return value }
		right := row["verified"] == true && number("bytes") == number("requests")*number("block_size")*number("batch_size")*number("num_initiator_dev") &&
			(fields["baseline"] == nil || number("baseline_gbps") > 0 && number("ratio") > 0)
		for key, want := range fields {
			right = right && row[key] == want
		}
		if !right {
			t.Errorf("got %v, want %v", row, fields)
		}
	}
}

// benchDir is an empty directory, which must be empty again when the test ends.
func benchDir(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "a:b$pagesize") // fio would make something else of this
	Check(t, os.Mkdir(dir, 0o700))
	t.Cleanup(func() {
		if left := Must(os.ReadDir(dir)); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
	return dir
}

// cutBenchShort starts a sweep, and returns what it has said once it has failed for what cut did.
func cutBenchShort(t *testing.T, command *exec.Cmd, cut func(output io.Closer)) error {
	output := Must(command.StdoutPipe())
	Check(t, command.Start())
	if !bufio.NewScanner(output).Scan() {
		t.Fatalf("it did not start: %v\n%s", command.Wait(), command.Stderr)
	}
	cut(output)
	if err := Await(t, Begin(command.Wait), "the sweep to end"); command.ProcessState.ExitCode() != 1 {
		t.Fatalf("got %v\n%s", err, command.Stderr)
	}
	return errors.New(command.Stderr.(*bytes.Buffer).String())
}

func TestBenchMovesBlocksToAndFromFiles(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{
		"--op_type WRITE --num_files 3 --num_threads 2 --pipeline_depth 2",
		"--op_type READ --num_files 2 --layout scatter --storage_enable_direct --memory alloc",
		"--op_type WRITE --randomize_location_mode blockaligned --randomize_location_mode_seed 7 --storage_enable_direct",
		"--op_type READ --posix_api_type AIO --start_block_size 3001",
		"--op_type WRITE --randomize_location_mode bytealigned --num_files 2",
	} {
		rows := benchRows(t, flags+" --backend POSIX --filepath "+benchDir(t)+" --max_block_size 8192 --start_batch_size 5 --num_iter 2 --warmup_iter 0 --total_buffer_size 1000000")
		wantBenchRows(t, rows, 2, map[string]any{"backend": "POSIX", "path": "file", "requests": 2.0})
		if scattered := strings.Contains(flags, "direct") || strings.Contains(flags, "bytealigned"); scattered != (rows[0]["layout"] == "scatter") {
			t.Errorf("%s: got %v", flags, rows[0])
		}
	}
}

func TestBenchSetsFilesBesideFio(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("io_uring needs Linux")
	}
	if _, err := exec.LookPath("fio"); err != nil {
		Lacks(t, "fio", err)
	}
	for _, flags := range []string{
		"--op_type WRITE --num_files 3 --num_threads 2",
		"--op_type READ --layout scatter --storage_enable_direct --total_buffer_size 1000000",
	} {
		rows := benchRows(t, flags+" --backend POSIX --filepath "+benchDir(t)+" --max_block_size 4096 --start_batch_size 8 --num_iter 1 --warmup_iter 0 --baseline")
		wantBenchRows(t, rows, 1, map[string]any{"baseline": "fio"})
	}
}

func TestBenchOnlyEverReadsAFileThatExists(t *testing.T) {
	t.Parallel()
	theirs, content := filepath.Join(t.TempDir(), "theirs"), Noise(1, 100_000)
	Check(t, os.WriteFile(theirs, content, 0o600))
	flags := "--backend POSIX --num_iter 3 --filenames " + filepath.Join(benchDir(t), "new") + "," + theirs + " --start_batch_size 4 "

	wantBenchRows(t, benchRows(t, flags+"--op_type READ --max_block_size 4096"), 1, nil)
	WantError(t, ErrOf(benchSays(benchProcess(t, flags+"--op_type WRITE --max_block_size 4096"))), nil, theirs+" exists", "destroy")
	WantError(t, ErrOf(benchSays(benchProcess(t, flags+"--op_type READ --max_block_size 65536"))), nil, theirs+" holds 100000 bytes")
	WantBytes(t, Must(os.ReadFile(theirs)), content)
}

func TestBenchRemovesItsFilesWhenCutShort(t *testing.T) {
	t.Parallel()
	const endless = " --backend POSIX --op_type READ --max_block_size 4096 --num_iter 2000000000"
	t.Run("by an interrupt", func(t *testing.T) {
		command := benchProcess(t, "--num_files 2 --filepath "+benchDir(t)+endless)
		WantError(t, cutBenchShort(t, command, func(io.Closer) { Check(t, command.Process.Signal(os.Interrupt)) }), nil, "interrupt")
	})
	t.Run("by truncation", func(t *testing.T) {
		name := filepath.Join(benchDir(t), "shrinks")
		command := benchProcess(t, "--filenames "+name+endless)
		WantError(t, cutBenchShort(t, command, func(io.Closer) { Check(t, os.Truncate(name, 100)) }), nil, name)
	})
	t.Run("by a closed pipe", func(t *testing.T) {
		command := benchProcess(t, "--backend POSIX --max_block_size 4096 --filepath "+benchDir(t))
		reader, writer, err := os.Pipe()
		Check(t, errors.Join(err, reader.Close()))
		command.Stdout = writer
		_ = command.Run()
		Check(t, writer.Close())
		WantError(t, errors.New(command.Stderr.(*bytes.Buffer).String()), nil, "broken pipe")
	})
	t.Run("by a lack of room", func(t *testing.T) {
		command := benchProcess(t, "--backend POSIX --max_block_size 1048576 --filepath "+benchDir(t))
		command.Path, command.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -f 64 && exec "$@"`, "sh"}, command.Args...)
		WantError(t, ErrOf(benchSays(command)), nil, "ferry-bench-", "file too large")
	})
}

func TestBenchTellsOfWhatItDoesDifferently(t *testing.T) {
	t.Parallel()
	said, err := benchSays(benchProcess(t, "--backend POSIX --max_block_size 1001 --num_iter 1 --warmup_iter 0 --storage_enable_direct --filepath elsewhere"+
		" --posix_api_type POSIXAIO --posix_ios_pool_size 9 --posix_kernel_queue_size 9 --randomize_location_mode_seed 9 --filenames "+filepath.Join(benchDir(t), "f")))
	Check(t, err)
	WantError(t, errors.New(said), nil, "Not on the preferred path", "POSIXAIO is served by", "--filepath has no effect",
		"--posix_ios_pool_size has no effect", "--posix_kernel_queue_size has no effect", "--randomize_location_mode_seed has no effect")
}

func TestBenchRefusesStorageFlagsByName(t *testing.T) {
	t.Chdir(benchDir(t))
	t.Setenv("PATH", "")
	for flags, cause := range map[string]string{
		"--backend UCCL":                                        `--backend is "UCCL"`,
		"--backend POSIX --transport tcp":                       "--transport is for copies between processes",
		"--backend POSIX --num_files 0":                         "--num_files is 0",
		"--backend POSIX --num_files 3 --filenames a,b":         "--filenames names 2",
		"--backend POSIX --filenames a,a --max_block_size 8":    "a exists",
		"--backend POSIX --posix_api_type SPDK":                 "--posix_api_type",
		"--backend POSIX --randomize_location_mode often":       "--randomize_location_mode",
		"--backend POSIX --baseline":                            "needs fio",
		"--backend POSIX --filepath nowhere --max_block_size 8": "no such file or directory",

		"--backend POSIX --randomize_location_mode none --layout scatter": "means --layout hot",
	} {
		WantError(t, ErrOf(benchHere(t, flags)), nil, cause)
	}
}

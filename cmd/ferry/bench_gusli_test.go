package main

import (
	"os"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/guslitest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const briefSweep = " --max_block_size 8192 --start_batch_size 4 --num_iter 2 --warmup_iter 0 --check_consistency"

func TestBenchOnGUSLIServers(t *testing.T) {
	guslitest.Need(t)
	first, path, _ := guslitest.ServeFile(t, Noise(1, 2<<20))
	second, _, _ := guslitest.ServeFile(t, Noise(2, 2<<20))
	for _, op := range []string{"READ", "WRITE"} {
		rows := benchRows(t, "--backend GUSLI --device_list 11:N:"+first+",12:N:"+second+" --op_type "+op+briefSweep)
		wantBenchRows(t, rows, 2, map[string]any{"backend": "GUSLI", "path": "gusli"})
	}
	WantBytes(t, Must(os.ReadFile(path))[:gusliOffset], Noise(1, 2<<20)[:gusliOffset])
}

func TestBenchOnPlainFilesForGUSLIAndHF3FS(t *testing.T) {
	t.Parallel()
	rows := benchRows(t, "--backend GUSLI --device_list 11:F:"+benchDir(t)+"/store.bin"+briefSweep)
	wantBenchRows(t, rows, 2, map[string]any{"backend": "GUSLI", "path": "file"})
	rows = benchRows(t, "--backend HF3FS --filepath "+benchDir(t)+briefSweep)
	wantBenchRows(t, rows, 2, map[string]any{"backend": "HF3FS", "path": "file"})
	if why, _ := rows[0]["fallback"].(string); !strings.Contains(why, "lacks 3FS's user-space I/O") {
		t.Errorf("got %v", rows)
	}
}

func TestBenchRefusesBadGUSLIDevices(t *testing.T) {
	t.Parallel()
	server := " --device_list 1:N:" + ShortTempDir(t) + "/socket"
	for flags, cause := range map[string]string{
		"":                                    "needs ID:TYPE:PATH",
		server:                                "would destroy",
		server + ",2:F:x":                     "cannot mix",
		server + " --op_type READ --baseline": "cannot reach a GUSLI server",
	} {
		if _, err := benchHere(t, "--backend GUSLI"+flags); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v", flags, err)
		}
	}
}

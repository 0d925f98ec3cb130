package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	"github.com/ferry-xfer/ferry/internal/test/fabrictest"
)

func TestBenchMovesBlocksOfGPUMemory(t *testing.T) {
	if !cudatest.Real {
		t.Setenv("LD_LIBRARY_PATH", filepath.Dir(cudatest.Library(t)))
	}
	const sweep = " --initiator_seg_type VRAM --start_block_size 3001 --max_block_size 3001 --start_batch_size 5 --num_iter 2 --warmup_iter 1 --total_buffer_size 100000"
	const both = "--target_seg_type VRAM "
	for flags, path := range map[string]string{
		both + "--layout scatter --num_initiator_dev 2 --num_target_dev 2 --mode MG": "cuda",
		both + "--reregister_mem":                                  "cuda",
		both + "--op_type READ --transport tcp":                    "tcp",
		"--op_type READ --backend POSIX --filepath " + benchDir(t): "file",
	} {
		wantBenchRows(t, benchRows(t, flags+sweep), 1, map[string]any{"initiator_seg_type": "VRAM", "path": path, "requests": 2.0})
	}
}

func TestBenchUsesGPUDirectStorageOrSaysWhyNot(t *testing.T) {
	t.Setenv("LD_LIBRARY_PATH", filepath.Dir(cudatest.Library(t)))
	rows := benchRows(t, "--backend GDS_MT --initiator_seg_type VRAM --gds_mt_num_threads 2 --start_block_size 2048 --max_block_size 4096"+
		" --num_iter 2 --warmup_iter 1 --total_buffer_size 100000 --check_consistency --filepath "+benchDir(t))
	wantBenchRows(t, rows, 2, map[string]any{"backend": "GDS_MT"})
	if why, _ := rows[0]["fallback"].(string); rows[0]["path"] != "file" || !strings.Contains(why, "not multiples") || rows[1]["path"] != "gds" {
		t.Errorf("got %v", rows)
	}
}

func TestBenchSaysWhyARunOnANICWasNotZeroCopy(t *testing.T) {
	fabrictest.Need(t)
	t.Setenv("FERRY_FABRIC_PROVIDER", "tcp")
	rows := benchRows(t, "--backend LIBFABRIC --layout scatter --total_buffer_size 2000000 --start_block_size 256 --max_block_size 512 --start_batch_size 16 --num_iter 1 --warmup_iter 0")
	wantBenchRows(t, rows, 2, map[string]any{"path": "fabric"})
	if why, _ := rows[0]["fallback"].(string); !strings.Contains(why, "are packed") || rows[1]["fallback"] != nil {
		t.Errorf("got %v", rows)
	}
}

func TestBenchStartsRequestsThroughARing(t *testing.T) {
	rows := benchRows(t, "--backend GPUNETIO --num_threads 2 --pipeline_depth 2 --notify --recreate_xfer --check_consistency"+
		" --total_buffer_size 200000 --start_block_size 256 --max_block_size 256 --num_iter 16 --warmup_iter 0")
	wantBenchRows(t, rows, 1, map[string]any{"backend": "GPUNETIO"})
}

package main

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/race"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// tableOf returns the headings, and each row's cells as a script would find them.
func tableOf(t *testing.T, flags string) (headings string, rows [][]string) {
	command := benchProcess(t, flags)
	lines := strings.Split(strings.TrimSpace(terminal{T: t}.output(command)), "\n")
	for _, line := range lines[4:] {
		rows = append(rows, strings.Fields(line))
		if strings.Contains(line, "race build") != race.Enabled {
			t.Errorf("got the row %q", line)
		}
	}
	if strings.Trim(lines[3], "-") != "" || strings.Contains(fmt.Sprint(command.Stderr), "\r") {
		t.Errorf("got %q and %q", lines, command.Stderr)
	}
	return lines[2], rows
}

func number(cell string) float64 { return Must(strconv.ParseFloat(cell, 64)) }

const nixlbenchTimes = "Avg Lat. (us)  Avg Prep (us)  P99 Prep (us)  Avg Post (us)  P99 Post (us)  Avg Tx (us)    P99 Tx (us)    "

func TestTheTableBeginsAsNixlbenchsDoes(t *testing.T) {
	t.Parallel()
	headings, rows := tableOf(t, "-backend UCX -max_block_size=8K -start_batch_size 4 -num-iter 2 --warmup_iter 0 -num_threads 2")
	if !strings.HasPrefix(headings, "Block Size (B)      Batch Size     B/W (GB/Sec)   "+nixlbenchTimes) || len(rows) != 2 {
		t.Fatalf("got %q and %q", headings, rows)
	}
	shape := regexp.MustCompile(`^(4096|8192) 4 \d+\.\d{6}( \d+\.\d){7}( \d+\.\d+){3} (shm|tcp) yes`)
	for _, cells := range rows {
		// Each of two threads moves a block in each Avg Lat. Both figures are rounded.
		block, bandwidth, latency := number(cells[0]), number(cells[2]), number(cells[3])
		if !shape.MatchString(strings.Join(cells, " ")) || math.Abs(bandwidth*latency*1000-2*block) > 1000*(bandwidth*0.06+latency*1e-6) {
			t.Errorf("got %q", cells)
		}
	}

	headings, rows = tableOf(t, "--num_initiator_dev 2 --num_target_dev 2 --max_block_size 4K --num_iter 1 --warmup_iter 0")
	wantText(t, headings, "B/W (GB/Sec)   Aggregate B/W (GB/Sec)   Network Util (%)    "+nixlbenchTimes)
	if own, all, percent := number(rows[0][2]), number(rows[0][3]), number(rows[0][4]); all <= own || math.Abs(percent-all) > 2e-6 {
		t.Errorf("two pairs, with 100 GB/s between them, give %q", rows)
	}
}

// everyOtherFlag is nixlbench's flags, as in its help, except those that a run
// on files uses.
const everyOtherFlag = `benchmark_group=g runtime_type=ETCD etcd_endpoints=127.0.0.1:1 asio_address=127.0.0.1 asio_port=1 worker_type=nixl
	device_list=all enable_pt=true progress_threads=2 scheme=tp mode=SG num_target_dev=2 target_seg_type=VRAM enable_vmm=true
	prepared_xfer=true use_device_api=false posix_ios_pool_size=1 posix_kernel_queue_size=1 randomize_location_mode_seed=1
	gds_batch_pool_size=1 gds_batch_limit=1 gds_mt_num_threads=1 hf3fs_iopool_size=1 infinia_config_file=x
	gpunetio_device_list=0 gpunetio_oob_list=x obj_access_key=hush obj_secret_key=hush obj_session_token=hush obj_bucket_name=x
	obj_endpoint_override=127.0.0.1:1 obj_ca_bundle=x obj_accelerated_type=x obj_scheme=http obj_region=x obj_use_virtual_addressing=true
	obj_req_checksum=required obj_crt_min_limit=1 obj_accelerated_enable=false azure_blob_account_url=x azure_blob_container_name=x
	azure_blob_connection_string=hush gusli_client_name=x gusli_max_simultaneous_requests=1 gusli_config_file=x
	gusli_device_byte_offsets=1 gusli_device_security=x gusli_try_use_uring=true`

func TestEveryFlagOfNixlbenchsWorksOrGetsANotice(t *testing.T) {
	t.Parallel()
	file := fmt.Sprintf(`backend = "POSIX"
		op_type = "READ"
		filepath = '%s'
		filenames = ""
		num_files = 2
		storage_enable_direct = false
		posix_api_type = "URING"
		randomize_location_mode = "none"
		initiator_seg_type = "DRAM"
		num_initiator_dev = 2
		total_buffer_size = 8589934592
		use_hugepages = true
		start_block_size = 1048576
		max_block_size = "2MiB"
		start_batch_size = 1
		max_batch_size = 1
		num_iter = 1000
		warmup_iter = 0
		large_blk_iter_ftr = 2
		num_threads = 1
		pipeline_depth = 1
		check_consistency = true
		recreate_xfer = true
		reregister_mem = true
		`, benchDir(t))
	for setting := range strings.FieldsSeq(everyOtherFlag) {
		file += strings.Replace(setting, "=", " = '", 1) + "'\n"
	}
	path := TempFile(t, "run.toml", file)

	said, err := benchSays(benchProcess(t, "--config_file "+path+" -num_iter 2 --obj-secret-key hush --format json"))
	Check(t, err)
	wantText(t, said, `"requests":2,"bytes":4194304,`, `"requests":1,"bytes":4194304,`, `"memory":"alloc"`, "--num_files=2")
	for setting := range strings.FieldsSeq(everyOtherFlag) {
		if name, _, _ := strings.Cut(setting, "="); strings.Count(said, "--"+name+" has no effect") != 1 {
			t.Errorf("--%s does not have one notice in %q", name, said)
		}
	}
	if strings.Contains(said, "hush") {
		t.Errorf("a secret is in %q", said)
	}
}

func TestHelpHasTopicsAndAShellGetsChoices(t *testing.T) {
	wantText(t, Must(benchHere(t, "-help")), "Examples:", "\nThe sweep:\n      --start_block_size", "\nAcross hosts:\n      --runtime_type")
	wantText(t, Must(benchHere(t, "pingpong -h")), "\nFlags:\n  -n, --ranks")
	sh := terminal{T: t}
	wantText(t, sh.succeeds("__complete", "bench", "--scheme", ""), "manytoone\n")
	wantText(t, sh.succeeds("completion", "bash"), "__start_ferry")
}

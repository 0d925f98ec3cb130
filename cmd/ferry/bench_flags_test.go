package main

import (
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestAFlagThatHasNoEffectIsAnError(t *testing.T) {
	t.Chdir(t.TempDir())
	const inVRAM = "--initiator_seg_type VRAM --target_seg_type VRAM "
	for flags, why := range map[string]string{
		"--filepath .":                     "--filepath has no effect without --backend POSIX or OBJ",
		"--storage_enable_direct":          "--storage_enable_direct has no effect without --backend POSIX or OBJ",
		"--posix_api_type AIO":             "--posix_api_type has no effect without --backend POSIX",
		"--obj_bucket_name b":              "--obj_bucket_name has no effect without --backend OBJ",
		"--randomize_location_mode_seed 1": "--randomize_location_mode_seed has no effect unless the blocks are scattered",
		"--asio_port 9":                    "--asio_port has no effect without --runtime_type ASIO",
		"--device_list mlx5_0":             "--device_list has no effect without --transport rdma, fabric or ucx",
		inVRAM + "--use_hugepages":         "--use_hugepages has no effect on VRAM",

		"--memory mapped": "--memory mapped has no effect beyond --memory alloc, except",
		"--memory mapped --op_type READ --transport tcp":      "--memory mapped has no effect beyond --memory alloc, except",
		"--memory mapped --op_type READ --backend POSIX":      "--memory mapped has no effect beyond --memory alloc, unless",
		"kv --model qwen3-8b --memory mapped --op_type WRITE": "--memory mapped has no effect",
		"--reregister_mem --norecreate_xfer":                  "--recreate_xfer has no effect with --reregister_mem",

		// Ferry's own flags are in no command line of nixlbench's.
		"--backend UCX --meeting_timeout 1s":     "--meeting_timeout has no effect when it starts the other processes itself",
		"--backend POSIX --meeting_timeout 1s":   "--meeting_timeout has no effect on storage",
		inVRAM + "--backend UCX --memory mapped": "--memory has no effect on VRAM",
	} {
		WantError(t, ErrOf(benchHere(t, flags)), nil, why)
	}
}

func TestNixlbenchsCommandLinesGetANoticeInstead(t *testing.T) {
	t.Parallel()
	for flags, notice := range map[string]string{
		"--backend UCX --filepath /absent": "--filepath has no effect",
		"--enable_pt":                      "--enable_pt has no effect",
	} {
		said, err := benchSays(benchProcess(t, flags+" --max_block_size 8 --num_iter 1 --warmup_iter 0"))
		Check(t, err)
		wantText(t, said, notice)
	}
}

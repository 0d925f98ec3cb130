package main

import (
	"bufio"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// tinyKV has 4 regions, in which a token of one head takes 32 bytes. Its pool is small enough to split a prompt.
func tinyKV(t *testing.T) string {
	return "kv --total_buffer_size 65536 --model " + TempFile(t, "config.json", `{"num_hidden_layers": 2, "num_key_value_heads": 4, "head_dim": 16}`)
}

func benchText(t *testing.T, flags string) string {
	command := benchProcess(t, flags)
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, command.Stderr)
	}
	return string(output)
}

func wantPhrases(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is not in\n%s", phrase, text)
		}
	}
}

func TestKVMovesWholePages(t *testing.T) {
	t.Parallel()
	for flags, want := range map[string]struct{ piece, pieces, split float64 }{
		"--isl 33 --tp 2": {1024, 3 * 4, 0},
		"--isl 33 --tp 1 --decode_tp 4 --transport tcp":                 {32, 48 * 4, 0},
		"--isl 300 --tp 4 --decode_tp 2 --op_type write --memory alloc": {32, 304 * 4, 3},
	} {
		row := benchRows(t, tinyKV(t)+" --num_iter 3 "+flags)[0]
		bytes := 3 * want.piece * want.pieces
		if row["block_size"] != want.piece || row["batch_size"] != want.pieces || row["bytes"] != bytes || row["split_requests"] != want.split ||
			row["verified"] != true || math.Abs(row["gbps"].(float64)*3*row["latency_mean_us"].(float64)*1e3/bytes-1) > 1e-6 {
			t.Errorf("%s: got %v", flags, row)
		}
	}
}

func TestKVMovesAWindowAndAState(t *testing.T) {
	// At TP 2, a token takes 64 bytes in the full layer and 128 in the sliding one, and the state takes 64.
	config := TempFile(t, "config.json", `{"num_hidden_layers": 3, "layer_types": ["sliding_attention", "conv", "full_attention"], "hidden_size": 32,
		"num_key_value_heads": 2, "swa_num_key_value_heads": 4, "head_dim": 16, "sliding_window": 32, "conv_L_cache": 3}`)
	trace := TempFile(t, "trace", strings.Repeat(`{"timestamp": 0, "input_length": 1024}`+"\n"+`{"timestamp": 0, "input_length": 0}`+"\n", 3))
	for _, flags := range []string{
		"--isl 1k --num_iter 3 --total_buffer_size 1M --tp 2",
		"--isl 1k --num_iter 3 --total_buffer_size 40K --tp 1 --decode_tp 2", // in parts
		"--trace " + trace + " --total_buffer_size 300K --tp 2 --decode_tp 1 --op_type WRITE",
	} {
		row := benchRows(t, "kv --model "+config+" "+flags)[0]
		if row["bytes"] != 3*(1024*64+32*128+64.0) || row["state_bytes"] != 3*64.0 || row["verified"] != true {
			t.Errorf("%s: got %v", flags, row)
		}
	}
	wantPhrases(t, Must(benchHere(t, "kv --dry_run --tp 2 --isl 1K --kv_cache_dtype fp8_e4m3 --model "+config)),
		"1 with 4 KV heads of 16 in a window of 32 tokens", "96 B for each token, of which 64 B only within a window; 64 B of state for each prompt",
		"1,024 tokens: 133 pieces, 34 KiB and 64 B of state")
}

func TestKVSizesOfModelsWhoseLayersDiffer(t *testing.T) {
	const kept, pruned = `{"attention": {"n_heads_in_group": 8}},`, `{"attention": {"no_op": true}}`
	for want, keys := range map[string]string{
		"20 KiB": `"num_hidden_layers": 6, "hidden_size": 8192, "num_attention_heads": 64, "block_configs": [` + strings.Repeat(kept, 5) + pruned + `]`,
		"2.25 KiB": `"num_hidden_layers": 8, "kv_lora_rank": 512, "qk_rope_head_dim": 64,
			"linear_attn_config": {"full_attn_layers": [4, 8], "head_dim": 128, "num_heads": 32, "short_conv_kernel_size": 4}`,
		"25 KiB": `"num_hidden_layers": 6, "num_key_value_heads": 4, "head_dim": 192, "v_head_dim": 128, "swa_num_key_value_heads": 8,
			"sliding_window": 128, "hybrid_layer_pattern": [0, 1, 1, 1, 1, 0]`,
	} {
		wantPhrases(t, Must(benchHere(t, "kv --dry_run --isl 128 --model "+TempFile(t, "config.json", "{"+keys+"}"))), "; "+want+" for each token")
	}
}

func TestKVMapsOnTheDefaultTransport(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("mapping needs Linux")
	}
	flags := tinyKV(t) + " --isl 128 --num_iter 1 --memory mapped"
	if row := benchRows(t, flags+" --total_buffer_size 4M")[0]; row["path"] != "mapped" || row["fallback"] != nil {
		t.Errorf("got %v", row)
	}
	if row := benchRows(t, flags)[0]; row["path"] != "shm" || row["fallback"] == nil { // its regions are too small
		t.Errorf("got %v", row)
	}
}

func TestKVReplaysATraceInItsOwnTime(t *testing.T) {
	t.Parallel()
	trace := TempFile(t, "trace", `{"timestamp": 5000, "input_length": 16}
{"timestamp": 5000, "input_length": 0}
{"timestamp": 6000, "input_length": 200}`)
	page := filepath.Join(t.TempDir(), "kv.html")
	row := benchRows(t, tinyKV(t)+" --speed 10 --trace "+trace+" --report "+page)[0]
	if row["requests"] != 3.0 || row["bytes"] != (16+208)*512.0 || row["seconds"].(float64) < 0.1 || row["split_requests"] != 1.0 {
		t.Errorf("got %v", row)
	}
	wantPhrases(t, string(Must(os.ReadFile(page))), "Queueing", "--speed 10", "moved in parts")
}

func TestKVStopsWhenInterrupted(t *testing.T) {
	t.Parallel()
	command := benchProcess(t, tinyKV(t)+" --num_iter 1000 --isl 1,60000000")
	output := bufio.NewScanner(Must(command.StdoutPipe()))
	Check(t, command.Start())
	for output.Scan() && !strings.Contains(output.Text(), "Verified") { //nolint:revive // until the first row
	}
	Check(t, command.Process.Signal(os.Interrupt))
	// Wait returns only once the target has closed standard error too.
	WantError(t, command.Wait(), nil, "exit status 1")
	wantPhrases(t, fmt.Sprint(command.Stderr), "interrupt")
}

func TestKVRefusals(t *testing.T) {
	t.Parallel()
	for flags, want := range map[string]string{
		"kv":                                     "--model is needed",
		"kv --model qwen3-8b --speed 2":          "--speed has no effect without --trace",
		"kv --model qwen3-8b --trace t --isl 1":  "--isl has no effect with --trace",
		"kv --model qwen3-8b --report run.pdf":   "must end in .html",
		"kv --model qwen3-8b --kv_cache_dtype x": "--kv_cache_dtype",
	} {
		command := benchProcess(t, flags)
		WantError(t, command.Run(), nil, "exit status 1")
		wantPhrases(t, fmt.Sprint(command.Stderr), want)
	}
}

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/bench/kvbench"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func underRun(ranks int, flags string) []string {
	return strings.Fields(fmt.Sprint("run --no-label -n ", ranks, " -- ", Must(os.Executable()), " bench ", flags))
}

func kvRow(t *testing.T, output string) (row kvbench.Row) {
	t.Helper()
	Check(t, json.Unmarshal([]byte(output), &row))
	if !row.Verified || row.GBps <= 0 || row.Bytes != row.Requests*int64(row.BlockSize*row.BatchSize) || len(row.RankGBps) != row.Ranks {
		t.Fatalf("got %+v", row)
	}
	return row
}

func TestKVMovesAPromptOnAllRanksAtOnce(t *testing.T) {
	t.Parallel()
	const prompt = 32 * 4 * 4 * 32 // tokens, regions, heads and the bytes of each
	for flags, want := range map[string][]int64{
		"--tp 2 --decode_tp 1 --op_type WRITE": {prompt, prompt, 2 * prompt},
		"--tp 1 --decode_tp 2 --share request": {2 * prompt, prompt, prompt},
	} {
		row := kvRow(t, terminal{T: t}.succeeds(underRun(3, tinyKV(t)+" --format json --isl 32 --num_iter 2 "+flags)...))
		if row.Bytes != 2*prompt || !slices.Equal(row.RankBytes, want) || slices.Min(row.RankGBps) <= 0 || row.Hosts != 1 {
			t.Errorf("%s: got %+v", flags, row)
		}
	}
	terminal{T: t}.fails("started 3 ranks, and TP 2 to TP 2 needs 4", underRun(3, tinyKV(t)+" --tp 2")...)
}

func TestKVGivesEachRankAGPU(t *testing.T) {
	if cudatest.Real {
		t.Skip("it needs two GPUs, as the fake has")
	}
	t.Parallel()
	sh := terminal{T: t, env: []string{"LD_LIBRARY_PATH=" + filepath.Dir(cudatest.Library(t))}}
	flags := tinyKV(t) + " --format json --isl 32 --num_iter 2 --memory gpu"
	row := kvRow(t, sh.succeeds(underRun(3, flags+" --tp 2 --decode_tp 1 --op_type WRITE")...))
	if gpus := row.RankGPUs; row.Path != "cuda" || gpus[0] == gpus[1] || gpus[0] != gpus[2] || !strings.Contains(row.Notes, "share one") {
		t.Errorf("got %+v", row)
	}
	if row := kvRow(t, sh.succeeds(strings.Fields("bench "+flags+" --transport tcp")...)); row.Path != "tcp" || row.Fallback != "" || row.Ranks != 0 {
		t.Errorf("got %+v", row)
	}
}

func TestKVNamesARankThatDies(t *testing.T) {
	t.Parallel()
	env := []string{"FERRY_SIZE=2", "FERRY_ROOT=" + ShortTempDir(t) + "/root", "FERRY_SECRET=hunter2, and long enough"}
	args := strings.Fields("bench " + tinyKV(t) + " --num_iter 100 --isl 1,60000000")
	first, second := terminal{T: t, env: append(env, "FERRY_RANK=0")}.ferry(args...), terminal{T: t, env: append(env, "FERRY_RANK=1")}.ferry(args...)
	leader := rankProcess{first, bufio.NewReader(Must(first.StdoutPipe()))}
	leader.Stderr = leader.Stdout
	Check(t, leader.Start())
	Check(t, second.Start())
	leader.await(t, "rank 1: decode on ")
	_, _ = second.Process.Kill(), second.Wait()
	wantText(t, leader.end(t, 1), "rank 1 is lost")
}

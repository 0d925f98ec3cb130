package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestEveryBenchmarkReportsAndCompares(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"--max_block_size 8192 --baseline", "allreduce --max_block_size 16", tinyKV(t) + " --isl 16,32"} {
		flags += " --num_iter 7"
		page := filepath.Join(t.TempDir(), "run.html")
		a := TempFile(t, "a", benchText(t, flags+" --format csv --report "+page))
		b := TempFile(t, "b", benchText(t, flags+" --format json"))
		wantPhrases(t, string(Must(os.ReadFile(page))), "Bandwidth (GB/s)", "<h2>Latency", "Cores", "ferry bench "+strings.Fields(flags)[0], "--num_iter")
		if text := benchText(t, "compare "+a+" "+b); strings.Count(text, "×") != 2 || strings.Contains(text, "only in") {
			t.Errorf("%s: both rows should be in both runs:\n%s", flags, text)
		}
	}
}

func TestTheRecordedCommandIsForAShellAndHasNoSecrets(t *testing.T) {
	got := typedCommand("--obj_secret_key", "hush", "-obj_session_token=hush", "--azure_blob_connection_string", "a=hush;b",
		"--etcd_endpoints=http://me:hu/sh@@etcd:2379", "--filepath", "/it's here", "--obj_endpoint_override", "http://s3:9000")
	want := ` --obj_secret_key SECRET -obj_session_token=SECRET --azure_blob_connection_string SECRET` +
		` --etcd_endpoints=http://SECRET@etcd:2379 --filepath '/it'\''s here' --obj_endpoint_override http://s3:9000`
	if !strings.HasSuffix(got, want) {
		t.Errorf("got %s", got)
	}
}

package main

import (
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// benchBucket starts a server, and returns the flags that lead to it. When the test ends, its bucket must
// hold what it began with, and nothing else.
func benchBucket(t *testing.T, wrap func(http.Handler) http.Handler) string {
	server := s3test.Fake(t, wrap)
	server.Setenv(t)
	server.Put("0", []byte("theirs"))
	t.Cleanup(func() {
		listing := Must(http.Get(server.Endpoint + "/" + server.Bucket))
		defer func() { Check(t, listing.Body.Close()) }()
		if keys := string(Must(io.ReadAll(listing.Body))); strings.Count(keys, "<Key>") != 1 {
			t.Errorf("the bucket holds %s", keys)
		}
		WantBytes(t, server.Get("0"), []byte("theirs"))
	})
	return " --backend OBJ --obj_bucket_name " + server.Bucket + " --obj_endpoint_override " + strings.TrimPrefix(server.Endpoint, "http://") + " "
}

func TestBenchMovesBlocksToAndFromObjects(t *testing.T) {
	bucket := benchBucket(t, nil)
	for flags, baseline := range map[string]string{
		"--op_type WRITE --num_threads 2 --pipeline_depth 2":              "plain PutObject",
		"--op_type WRITE --layout scatter --obj_req_checksum required":    "plain PutObject",
		"--op_type READ --obj_req_checksum required":                      "plain GetObject",
		"--op_type READ --layout scatter --num_threads 2 --memory alloc ": "plain GetObject",
	} {
		rows := benchRows(t, flags+bucket+"--start_block_size 1001 --max_block_size 2002 --start_batch_size 3 --num_iter 2 --warmup_iter 0 --total_buffer_size 50000 --baseline")
		wantBenchRows(t, rows, 2, map[string]any{"backend": "OBJ", "path": "s3", "requests": 2.0, "baseline": baseline})
	}
}

func TestBenchRemovesItsObjectsWhenInterrupted(t *testing.T) {
	var reads atomic.Int64
	bucket := benchBucket(t, func(server http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				reads.Add(1)
			}
			server.ServeHTTP(w, r)
		})
	})
	command := benchProcess(t, bucket+"--op_type READ --max_block_size 4096 --start_batch_size 3 --num_iter 2000000000")
	WantError(t, cutBenchShort(t, command, func(io.Closer) {
		Eventually(t, "the objects to be in use", func() bool { return reads.Load() > 0 })
		Check(t, command.Process.Signal(os.Interrupt))
	}), nil, "interrupt")
}

func TestBenchSaysWhereItHasLeftObjects(t *testing.T) {
	var written atomic.Bool
	bucket := benchBucket(t, func(server http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodDelete && written.Load() {
				w.WriteHeader(http.StatusForbidden) // and yet it is done, so that the bucket ends up clean
			} else if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "ferry-bench-") {
				written.Store(true)
			}
			server.ServeHTTP(w, r)
		})
	})
	WantError(t, ErrOf(benchSays(benchProcess(t, bucket+"--max_block_size 8 --num_iter 1"))), nil, "may be left under ferry-bench-")
}

func TestBenchTrustsTheCABundle(t *testing.T) {
	var secure *httptest.Server
	bucket := benchBucket(t, func(server http.Handler) http.Handler {
		secure = httptest.NewTLSServer(server)
		return server
	})
	defer secure.Close()
	bundle := TempFile(t, "ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}))
	rows := benchRows(t, bucket+"--op_type READ --max_block_size 8 --num_iter 1 --obj_req_checksum required --obj_scheme https"+
		" --obj_endpoint_override "+secure.Listener.Addr().String()+" --obj_ca_bundle "+bundle)
	wantBenchRows(t, rows, 1, nil)
}

func TestBenchNamesWhatIsWrongWithObjectsAndKeepsSecrets(t *testing.T) {
	bucket := benchBucket(t, func(server http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.Contains(r.Header.Get("Authorization"), "Credential=stranger/") && r.Header.Get("X-Amz-Security-Token") == "hush2" {
				http.Error(w, "<Error><Code>InvalidAccessKeyId</Code></Error>", http.StatusForbidden)
				return
			}
			server.ServeHTTP(w, r)
		})
	}) + "--max_block_size 8 --num_iter 1 "
	for flags, cause := range map[string]string{
		"--obj_access_key stranger --obj_secret_key hush1 --obj_session_token hush2": "InvalidAccessKeyId",

		"--obj_bucket_name missing":   "NoSuchBucket",
		"--obj_secret_key hush1":      "--obj_access_key and --obj_secret_key go together",
		"--obj_accelerated_enable":    "--obj_accelerated_enable",
		"--obj_scheme ftp":            "--obj_scheme",
		"--obj_req_checksum never":    "--obj_req_checksum",
		"--obj_ca_bundle nowhere.pem": "--obj_ca_bundle",
	} {
		said, err := benchHere(t, bucket+flags)
		WantError(t, err, nil, cause)
		if strings.Contains(said+err.Error(), "hush") {
			t.Errorf("a secret is in %q", said)
		}
	}

	said, err := benchSays(benchProcess(t, bucket+"--obj_access_key friend --obj_secret_key hush1 --obj_crt_min_limit 5 --obj_accelerated_type x --num_files 2"))
	if err != nil || strings.Contains(said, "hush") || strings.Count(said, "has no effect") != 3 {
		t.Errorf("got %q", said)
	}
}

package main

import (
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

// The source is a bucket, since that can be made to hold a file back for as long as the test likes.
func TestARerunFinishesAnInterruptedCopy(t *testing.T) {
	t.Parallel()
	var holding atomic.Bool
	held := make(chan struct{}, 1)
	store := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if holding.Load() && r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/large") && strings.HasPrefix(r.Header.Get("Range"), "bytes=0-") {
				held <- struct{}{}
				<-r.Context().Done()
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	// The large file is too large to share a batch.
	original := treetest.Write(t, treetest.Files{"a/first": "first", "a/sub/large": string(Noise(1, 16<<20+1))})
	terminal{t, original, store.Env()}.succeeds("cp", "-r", "a", "s3://bucket")

	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		for _, kind := range []string{"file", "ferry", "s3"} {
			t.Run(signal.String()+" "+kind, func(t *testing.T) {
				sh, dst := terminal{t, t.TempDir(), store.Env()}, "a"
				switch kind {
				case "ferry":
					dst = sh.serve("--write", ".") + "a"
				case "s3":
					dst = "s3://bucket/" + signal.String()
				}
				holding.Store(true)
				first := sh.ferry("cp", "-r", "s3://bucket/a", dst)
				Check(t, first.Start())
				Await(t, held, "the large file")
				Eventually(t, "the small file", func() bool { return sh.ferry("ls", dst+"/first").Run() == nil })
				Check(t, first.Process.Signal(signal))
				WantError(t, first.Wait(), nil)
				holding.Store(false)

				sh.fails("no such", "ls", dst+"/sub/large")
				temporaries := func() int { return len(Must(filepath.Glob(sh.dir + "/a/sub/.ferry-*"))) }
				switch {
				case signal == syscall.SIGINT && kind != "s3":
					treetest.Want(t, treetest.Read(t, sh.dir), treetest.Files{"a/first": "first", "a/sub/": ""})
				case kind == "ferry":
					Eventually(t, "the server to clean up", func() bool { return temporaries() == 0 })
				case kind == "file" && temporaries() != 1:
					t.Fatal("the test has left the rerun nothing to clean up")
				}

				wantText(t, sh.succeeds("cp", "-r", "s3://bucket/a", dst), "Copied 1 file ", "skipped 1")
				if kind == "s3" {
					sh.succeeds("cp", "-r", dst, "a")
				}
				wantSameTree(t, sh.dir, original)
			})
		}
	}
}

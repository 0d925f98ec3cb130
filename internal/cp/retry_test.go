package cp_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

func (r *testCopy) want(copied, skipped, resumed int64, warnings int) {
	r.t.Helper()
	if r.Copied.Load() != copied || r.Skipped.Load() != skipped || r.Resumed.Load() != resumed || len(r.warnings) != warnings {
		r.t.Fatalf("copied %d, skipped %d, resumed after %d, with the warnings %q", r.Copied.Load(), r.Skipped.Load(), r.Resumed.Load(), r.warnings)
	}
}

func TestACopyResumesAfterItsServerIsLost(t *testing.T) {
	src := treetest.Write(t, treetest.Files{"a": "a", "large": string(Noise(1, tree.ResumeAbove+4<<20))})
	for _, upload := range []bool{false, true} {
		dst, r := t.TempDir(), newTestCopy(t)
		from, to, served := src+"/.", dst+"/new", src
		if upload {
			served = dst
		}
		server := serve(t, served, fakeTree{})
		proxy := Must(fault.NewProxy(server.Addr()))
		t.Cleanup(proxy.Close)
		if url := location.URL(proxy.Reroute(server.Ticket())); upload {
			to = url + "new"
		} else {
			from = url
		}
		proxy.StallAfter(tree.ResumeAbove + 2<<20)
		done := Begin(func() error { return r.copyTo(from, to) })
		Eventually(t, "the second segment, and the small file", func() bool { return proxy.Stalled() && r.Copied.Load() == 1 })
		proxy.Reset(fault.Any)
		for _, client := range server.Peers() { // or the agents might restore the link by themselves
			_ = client.Close()
		}
		proxy.Resume()

		Check(t, Await(t, done, "the copy"))
		r.want(2, 0, tree.ResumeAbove, 1)
		treetest.Want(t, treetest.Read(t, dst+"/new"), treetest.Read(t, src))
	}
}

func TestRetriesEnd(t *testing.T) {
	var server atomic.Pointer[ferry.Agent]
	server.Store(serve(t, treetest.Write(t, treetest.Files{"f": "f"}), fakeTree{opened: func([]tree.Entry) { server.Load().Close() }}))
	url, r := location.URL(server.Load().Ticket()), newTestCopy(t)
	WantError(t, r.copyTo(url, t.TempDir()), ferry.ErrPeerLost)
	r.want(0, 0, 0, 5)

	never := newTestCopy(t) // it has not reached the server at all
	WantError(t, never.copyTo(url, t.TempDir()), ferry.ErrPeerLost)
	never.want(0, 0, 0, 0)
}

func TestAStoresTransientFailureIsRetriedAndAPermanentOneReportedOnce(t *testing.T) {
	var failures atomic.Int64
	store := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasPrefix(r.Header.Get("Range"), "bytes=67108864-") && failures.Add(-1) >= 0 {
				http.Error(w, "<Error><Code>InternalError</Code></Error>", http.StatusInternalServerError)
			} else {
				next.ServeHTTP(w, r)
			}
		})
	})
	store.Setenv(t)
	t.Setenv("AWS_MAX_ATTEMPTS", "1")
	store.Put("small", []byte("small"))
	store.Put("large", Noise(1, tree.ResumeAbove+1))
	dst := t.TempDir()

	failures.Store(1000)
	r := newTestCopy(t)
	if err := r.copyTo("s3://bucket", dst); err == nil || strings.Count(err.Error(), "InternalError") != 1 || r.Failed.Load() != 1 {
		t.Fatalf("got %v", err)
	}
	r.want(1, 0, 0, 5)

	// What is kept is of the old object, which has the new one's size.
	content := Noise(2, tree.ResumeAbove+1)
	store.Put("large", content)
	failures.Store(2)
	r = newTestCopy(t)
	Check(t, r.copyTo("s3://bucket", dst))
	r.want(1, 1, tree.ResumeAbove, 2)
	treetest.Want(t, treetest.Read(t, dst), treetest.Read(t, treetest.Write(t, treetest.Files{"small": "small", "large": string(content)})))
}

func TestAStoreThatIsDownIsNotAskedForEveryFile(t *testing.T) {
	const count = 200
	files := make(treetest.Files)
	for i := range count {
		files[fmt.Sprint("f", i)] = "f"
	}
	src := treetest.Write(t, files)
	for _, method := range []string{http.MethodHead, http.MethodPut} {
		var asked sync.Map
		store := s3test.Fake(t, func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Method == method && strings.HasPrefix(r.URL.Path, "/bucket/f") {
					asked.Store(r.URL.Path, nil)
					http.Error(w, "<Error><Code>InternalError</Code></Error>", http.StatusInternalServerError)
				} else {
					next.ServeHTTP(w, r)
				}
			})
		})
		store.Setenv(t, "AWS_MAX_ATTEMPTS=1")
		r := newTestCopy(t)
		WantError(t, r.copyTo(src+"/.", "s3://bucket"), nil, "HTTP 500")
		r.want(0, 0, 0, 5)
		n := 0
		for range asked.Range {
			n++
		}
		if n > count/2 {
			t.Errorf("%s was tried for %d files", method, n)
		}
	}
}

func TestAnArchivedObjectDoesNotStopTheOthers(t *testing.T) {
	store := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet && r.URL.Path == "/bucket/archived" {
				http.Error(w, "<Error><Code>InvalidObjectState</Code></Error>", http.StatusForbidden)
			} else {
				next.ServeHTTP(w, r)
			}
		})
	})
	store.Setenv(t)
	store.Put("archived", []byte("archived"))
	store.Put("f", []byte("f"))
	dst := t.TempDir()
	WantError(t, copyTo(t, "s3://bucket", dst), nil, "must be restored")
	treetest.Want(t, treetest.Read(t, dst), treetest.Files{"f": "f"})
}

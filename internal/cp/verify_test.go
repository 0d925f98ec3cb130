package cp_test

import (
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

// flipping damages the first byte of a response.
type flipping struct {
	http.ResponseWriter
	done bool
}

func (w *flipping) Write(p []byte) (int, error) {
	if !w.done && len(p) > 0 {
		p, w.done = append([]byte{p[0] ^ 1}, p[1:]...), true
	}
	return w.ResponseWriter.Write(p)
}

func TestAnObjectWithOnlyAnMD5IsVerified(t *testing.T) {
	var damage atomic.Bool
	store := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasPrefix(r.Header.Get("Range"), "bytes=8388608-") && damage.Load() {
				w = &flipping{ResponseWriter: w}
			}
			next.ServeHTTP(w, r)
		})
	})
	store.Setenv(t, "AWS_REQUEST_CHECKSUM_CALCULATION=when_required")
	content := Noise(1, 8<<20+1)
	store.Put("f", content)
	local, served := t.TempDir(), t.TempDir()
	for dir, to := range map[string]string{local: local, served: location.URL(serve(t, served, fakeTree{}).Ticket())} {
		damage.Store(true)
		WantError(t, copyTo(t, "s3://bucket/f", to), nil, "checksum did not match", "MD5")
		treetest.Want(t, treetest.Read(t, dir), nil)
		damage.Store(false)
		Check(t, copyTo(t, "s3://bucket/f", to))
		WantBytes(t, Must(os.ReadFile(dir+"/f")), content)
	}
}

func TestALargeObjectIsVerifiedHoweverItIsCutUp(t *testing.T) {
	var damage atomic.Bool
	var failures atomic.Int64
	store := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch span := r.Header.Get("Range"); {
			case strings.HasPrefix(span, "bytes=0-") && damage.Load():
				next.ServeHTTP(&flipping{ResponseWriter: w}, r)
			case strings.HasPrefix(span, "bytes=67108864-") && failures.Add(-1) >= 0:
				http.Error(w, "<Error><Code>InternalError</Code></Error>", http.StatusInternalServerError)
			default:
				next.ServeHTTP(w, r)
			}
		})
	})
	store.Setenv(t, "AWS_MAX_ATTEMPTS=1", "HOME="+t.TempDir(), "XDG_CACHE_HOME=")
	src, dst := treetest.Write(t, treetest.Files{"f": string(Noise(1, tree.ResumeAbove+1))}), t.TempDir()
	Check(t, copyTo(t, src+"/f", "s3://bucket"))
	served := location.URL(serve(t, dst, fakeTree{}).Ticket())

	damage.Store(true)
	for interruptions, to := range []string{dst, dst, served} {
		failures.Store(int64(interruptions))
		WantError(t, copyTo(t, "s3://bucket/f", to), nil, "checksum did not match")
		treetest.Want(t, treetest.Read(t, dst), nil)
	}
	damage.Store(false)
	failures.Store(1)
	Check(t, copyTo(t, "s3://bucket/f", served))
	treetest.Want(t, treetest.Read(t, dst), treetest.Read(t, src))
}

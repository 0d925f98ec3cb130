package cp_test

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestAnUploadIsResumed(t *testing.T)             { testUploads(t, s3test.Fake(t, nil)) }
func TestAnUploadToARealStoreIsResumed(t *testing.T) { testUploads(t, s3test.Real(t)) }

func testUploads(t *testing.T, direct *s3test.Server) {
	const size, lastPart = tree.ResumeAbove + 1, "9"
	cache, src := t.TempDir(), t.TempDir()+"/f"
	journal := func() string {
		var found string
		_ = filepath.WalkDir(cache, func(path string, e os.DirEntry, err error) error {
			if err == nil && !e.IsDir() {
				found = path
			}
			return nil
		})
		return found
	}
	var expired atomic.Bool
	var parts atomic.Int64
	store := direct.Behind(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			part := r.URL.Query().Get("partNumber")
			if part == lastPart && expired.Load() {
				Eventually(t, "the other parts", func() bool { return bytes.Count(Must(os.ReadFile(journal())), []byte("ETag")) == 8 })
				http.Error(w, "<Error><Code>ExpiredToken</Code></Error>", http.StatusBadRequest)
				return
			} else if part != "" {
				parts.Add(1)
			}
			next.ServeHTTP(w, r)
		})
	})
	store.Setenv(t, "HOME="+cache, "XDG_CACHE_HOME="+cache)
	dst := "s3://" + store.Bucket + "/"
	uploads := func() []types.MultipartUpload {
		return Must(store.Client.ListMultipartUploads(Context(t), &awss3.ListMultipartUploadsInput{Bucket: &store.Bucket})).Uploads
	}
	write := func(seed byte) {
		Check(t, os.WriteFile(src, Noise(seed, size), 0o644))
		Check(t, os.Chtimes(src, time.Time{}, time.Unix(1, 1)))
	}
	write(1)

	for _, c := range []struct {
		key            string
		meanwhile      func()
		parts, resumed int64
		retries        int
	}{
		{"torn journal", func() {
			Must(Closing(t, Must(os.OpenFile(journal(), os.O_WRONLY|os.O_APPEND, 0))).WriteString(`{"Numb`))
		}, 1, size - 1, 0},
		{"changed source", func() { write(2) }, 9, 0, 0},
		{"removed upload", func() {
			gone := uploads()[0]
			Must(store.Client.AbortMultipartUpload(Context(t), &awss3.AbortMultipartUploadInput{Bucket: &store.Bucket, Key: gone.Key, UploadId: gone.UploadId}))
		}, 10, 0, 1},
	} {
		expired.Store(true)
		WantError(t, copyTo(t, src, dst+c.key), ferry.ErrDenied)
		c.meanwhile()
		expired.Store(false)
		parts.Store(0)

		r := newTestCopy(t)
		Check(t, r.copyTo(src, dst+c.key))
		r.want(1, 0, c.resumed, c.retries)
		WantBytes(t, store.Get(c.key), Must(os.ReadFile(src)))
		// Once the last part has found the upload gone, the journal no longer answers for the eight that race with it.
		if extra := parts.Load() - c.parts; extra < 0 || extra > int64(8*c.retries) || len(uploads()) > 0 || journal() != "" {
			t.Fatalf("%s: sent %d parts, and left %d uploads and the journal %q", c.key, parts.Load(), len(uploads()), journal())
		}
	}

	expired.Store(true)
	WantError(t, copyTo(t, src, dst+"forgotten"), ferry.ErrDenied)
	Check(t, os.Chtimes(journal(), time.Time{}, time.Now().Add(-tree.KeptFor-time.Minute)))
	expired.Store(false)
	Check(t, copyTo(t, src, dst+"another"))
	if len(uploads()) > 0 {
		t.Fatal("an upload that nobody has come back for is left")
	}
}

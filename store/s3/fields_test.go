package s3_test

import (
	"bytes"
	"math"
	"net/http"
	"net/http/httptest"
	"regexp"
	"sync/atomic"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// omitting takes a header or an element out of each response.
func omitting(field string) interceptor {
	element := regexp.MustCompile("<" + field + ">[^<]*</" + field + ">")
	return func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		resp := httptest.NewRecorder()
		store.ServeHTTP(resp, r)
		resp.Header().Del(field)
		if resp.Header().Get("Content-Length") == "" {
			resp.Body = bytes.NewBuffer(element.ReplaceAll(resp.Body.Bytes(), nil))
		}
		replay(w, resp, math.MaxInt)
	}
}

func TestAMissingFieldIsAnErrorThatNamesIt(t *testing.T) {
	open := func(s *fixture) error { return ErrOf(s.bucket.Open(s.Ctx, "key")) }
	sizes := func(s *fixture) error { return ErrOf(s.bucket.Sizes(s.Ctx, []string{"key"})) }
	read := func(s *fixture) error { return ErrOf(s.read("key", large)) }
	write := func(s *fixture) error { return s.write("key", Noise(2, part+1)) }
	list := func(s *fixture) error {
		s.Put("later", nil)
		return ErrOf(s.bucket.Client().ListObjectsV2(s.Ctx, &sdk.ListObjectsV2Input{Bucket: &s.Bucket, MaxKeys: new(int32(1))}))
	}
	for _, c := range []struct {
		kind, field string
		work        func(*fixture) error
	}{
		{"HeadObject", "Content-Length", open},
		{"HeadObject", "Content-Length", sizes},
		{"GetObject", "Content-Range", read},
		{"GetObject", "ETag", read},
		{"CreateMultipartUpload", "UploadId", write},
		{"UploadPart", "ETag", write},
		{"ListObjectsV2", "Size", list},
		{"ListObjectsV2", "Key", list},
		{"ListObjectsV2", "IsTruncated", list},
		{"ListObjectsV2", "NextContinuationToken", list},
	} {
		t.Run(c.kind+"/"+c.field, func(t *testing.T) {
			s := intercepted(t, c.kind, omitting(c.field))
			WantError(t, c.work(s), nil, "response has no "+c.field)
			WantBytes(t, s.Get("key"), oldObject())
		})
	}
}

func TestOneResponseWithTheWholeObjectNeedsNoETag(t *testing.T) {
	s := intercepted(t, "GetObject", omitting("ETag"))
	s.Put("key", Noise(1, 100))
	s.wantRead("key", Noise(1, 100))
}

func TestABodyOfUnknownLengthIsCountedAndChecked(t *testing.T) {
	var flips atomic.Int32
	s := intercepted(t, anyKind, func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		omitting("Content-Length")(intercepting(anyKind, flipping(http.MethodGet, &flips))(store), w, r)
	})
	s.wantRead("key", oldObject())
	s.Put("key", Noise(1, 100))
	s.wantRead("key", Noise(1, 100))
	s.wantRead("key", Noise(1, 100)[:99])
	WantError(t, ErrOf(s.read("key", 101)), ferry.ErrRange, "ends before")
	flips.Store(1)
	WantError(t, ErrOf(s.read("key", 100)), nil, "checksum did not match")
}

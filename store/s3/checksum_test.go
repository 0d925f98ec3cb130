package s3_test

import (
	"bytes"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"hash/crc64"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store"
	"github.com/ferry-xfer/ferry/store/file"
	"github.com/ferry-xfer/ferry/store/s3"
)

func (s *fixture) write(key string, content []byte) error {
	return s.Copy(s.object(key, len(content)).All(), s.Local(content).All())
}

func (s *fixture) read(key string, size int) ([]byte, error) {
	memory := make([]byte, size)
	return memory, s.Copy(s.Local(memory).All(), s.object(key, size).All())
}

func (s *fixture) wantRead(key string, want []byte) {
	s.t.Helper()
	got, err := s.read(key, len(want))
	Check(s.t, err)
	WantBytes(s.t, got, want)
}

// flipping changes a bit in the bodies of as many PUTs or GETs as count says.
func flipping(method string, count *atomic.Int32) interceptor {
	return func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		flip := r.Method == method && (len(body) > 0 || !r.URL.Query().Has("partNumber")) && count.Add(-1) >= 0
		if flip && len(body) > 0 {
			body[len(body)/2] ^= 1
		}
		resp := httptest.NewRecorder()
		store.ServeHTTP(resp, r)
		if flip && method == http.MethodGet {
			resp.Body.Bytes()[resp.Body.Len()/2] ^= 1
		}
		replay(w, resp, math.MaxInt)
	}
}

func TestABitFlippedOnTheWayUpIsNeverStored(t *testing.T) {
	onEveryServer(t, func(t *testing.T, server *s3test.Server) {
		var flips atomic.Int32
		s := quickFixture(t, server.Behind(t, intercepting(anyKind, flipping(http.MethodPut, &flips))))
		for _, size := range []int{1000, part + 1} {
			flips.Store(2)
			Check(t, s.write("key", Noise(1, size)))
			flips.Store(100)
			WantError(t, s.write("key", Noise(2, size)), nil, "damaged on their way")
			WantBytes(t, s.Get("key"), Noise(1, size))
		}
	})
}

func TestABitFlippedOnTheWayDownIsDetected(t *testing.T) {
	onEveryServer(t, func(t *testing.T, server *s3test.Server) {
		var flips atomic.Int32
		s := quickFixture(t, server.Behind(t, intercepting(anyKind, flipping(http.MethodGet, &flips))))
		s.Put("foreign", Noise(1, 1000)) // it has only its ETag
		Check(t, s.write("small", Noise(1, 1000)))
		Check(t, s.write("large", Noise(1, large)))
		for key, size := range map[string]int{"foreign": 1000, "small": 1000, "large": large} {
			flips.Store(0)
			s.wantRead(key, Noise(1, size))
			flips.Store(1)
			WantError(t, ErrOf(s.read(key, size)), nil, "checksum did not match", key)
			flips.Store(100) // the same in the read for the upload's checksum as in that for its body
			WantError(t, s.Copy(s.object("copy", size).All(), s.object(key, size).All()), nil, "checksum did not match")
		}
		flips.Store(0)
		if sizes := Must(s.bucket.Sizes(s.Ctx, []string{"copy"})); sizes[0] != s3.Missing {
			t.Error("the damaged bytes have been stored")
		}
	})
}

func TestObjectsWrittenWithoutChecksumsAreRead(t *testing.T) {
	onEveryServer(t, func(t *testing.T, server *s3test.Server) {
		writer := newFixture(t, server, func(c *s3.Config) { c.AWS.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired })
		Check(t, writer.write("key", oldObject()))
		for _, partSize := range []int64{part, part + 1, 0, large} { // the second makes as many ranges as there are parts
			newFixture(t, server, func(c *s3.Config) { c.PartSize = partSize }).wantRead("key", oldObject())
		}
	})
}

func sumOf(h hash.Hash, content []byte) []byte {
	h.Write(content)
	return h.Sum(nil)
}

// A sumStore serves one object as if it had been uploaded in parts, with the headers that a test gives it.
type sumStore struct {
	parts  [][]byte
	header func(h http.Header, r *http.Request)
}

func (o sumStore) fixture(t *testing.T, flips *atomic.Int32) *fixture {
	content := slices.Concat(o.parts...)
	return quickFixture(t, s3test.Fake(t, func(http.Handler) http.Handler {
		return intercepting(anyKind, flipping(http.MethodGet, flips))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("ETag", `"opaque"`)
			o.header(w.Header(), r)
			body := content
			if number, err := strconv.Atoi(r.URL.Query().Get("partNumber")); err == nil {
				body = o.parts[number-1]
			}
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(body))
		}))
	}))
}

func TestWhichDownloadsAreChecked(t *testing.T) {
	content := oldObject()[:part+1000]
	small, even, uneven := [][]byte{content[:1000]}, [][]byte{content[:part], content[part:]}, [][]byte{content[:part+1], content[part+1:]}
	many, ragged := slices.Collect(slices.Chunk(content, 1<<20)), [][]byte{content[:2<<20], content[2<<20 : 3<<20], content[3<<20:]}
	encode := base64.StdEncoding.EncodeToString
	always := func(pairs ...string) func(http.Header, *http.Request) {
		return func(h http.Header, _ *http.Request) {
			for pair := range slices.Chunk(pairs, 2) {
				h.Set(pair[0], pair[1])
			}
		}
	}
	composite := func(h func() hash.Hash, parts [][]byte) []byte {
		var sums []byte
		for _, part := range parts {
			sums = append(sums, sumOf(h(), part)...)
		}
		return sumOf(h(), sums)
	}
	const crcHeader, encryption = "X-Amz-Checksum-Crc32", "X-Amz-Server-Side-Encryption"
	ieee := func() hash.Hash { return crc32.NewIEEE() }
	otherMD5 := fmt.Sprintf(`"%x"`, md5.Sum(nil))
	for name, c := range map[string]struct {
		sumStore
		checked bool
	}{
		"sha1":                {sumStore{small, always("X-Amz-Checksum-Sha1", encode(sumOf(sha1.New(), small[0])))}, true},
		"crc32":               {sumStore{even, always(crcHeader, encode(sumOf(ieee(), content)))}, true},
		"crc32c":              {sumStore{even, always("X-Amz-Checksum-Crc32c", encode(sumOf(crc32.New(crc32.MakeTable(crc32.Castagnoli)), content)))}, true},
		"crc64":               {sumStore{uneven, always("ETag", `"a-2"`, "X-Amz-Checksum-Crc64nvme", encode(sumOf(crc64.New(crc64.MakeTable(0x9a6c9329ac4bc9b5)), content)))}, true},
		"crc32_of_parts":      {sumStore{uneven, always("ETag", `"a-2"`, crcHeader, encode(sumOf(ieee(), content)), "X-Amz-Checksum-Type", "FULL_OBJECT")}, true},
		"composite":           {sumStore{even, always("ETag", `"a-2"`, "X-Amz-Checksum-Sha256", encode(composite(sha256.New, even))+"-2")}, true},
		"composite_bare":      {sumStore{even, always("ETag", `"a-2"`, crcHeader, encode(composite(ieee, even)))}, true},
		"composite_etag":      {sumStore{even, always("ETag", fmt.Sprintf(`"%x-2"`, composite(md5.New, even)))}, true},
		"one_part":            {sumStore{small, always("ETag", fmt.Sprintf(`"%x-1"`, composite(md5.New, small)))}, true},
		"parts_in_ranges":     {sumStore{many, always("ETag", fmt.Sprintf(`"%x-6"`, composite(md5.New, many)))}, true},
		"crc32_across_ranges": {sumStore{uneven, always("ETag", `"a-2"`, crcHeader, encode(composite(ieee, uneven))+"-2")}, true},
		"ragged_parts":        {sumStore{ragged, always("ETag", `"a-3"`, crcHeader, encode(composite(ieee, ragged))+"-3")}, false},
		"md5_across_ranges":   {sumStore{uneven, always("ETag", fmt.Sprintf(`"%x-2"`, composite(md5.New, uneven)))}, true},
		"sha256_of_ranges":    {sumStore{even, always("X-Amz-Checksum-Sha256", encode(sumOf(sha256.New(), content)))}, true},
		"etag":                {sumStore{small, always("ETag", fmt.Sprintf(`"%x"`, md5.Sum(small[0])), encryption, "AES256")}, true},
		"etag_with_kms":       {sumStore{small, always("ETag", otherMD5, encryption, "aws:kms")}, false},
		"etag_with_key":       {sumStore{small, always("ETag", otherMD5, encryption+"-Customer-Algorithm", "AES256")}, false},
		"each_part": {sumStore{even, func(h http.Header, r *http.Request) {
			h.Set("ETag", `"a-3"`) // so that only the parts' own checksums can tell
			switch span := r.Header.Get("Range"); {
			case span == "":
				h.Set(crcHeader, "AAAAAA==-3")
			case strings.HasPrefix(span, "bytes=0-"):
				h.Set(crcHeader, encode(sumOf(ieee(), even[0])))
			default:
				h.Set(crcHeader, encode(sumOf(ieee(), even[1])))
			}
		}}, true},
	} {
		t.Run(name, func(t *testing.T) {
			var flips atomic.Int32
			s, want := c.fixture(t, &flips), slices.Concat(c.parts...)
			s.wantRead("key", want)
			s.wantRead("key", want[:999])
			flips.Store(1)
			if _, err := s.read("key", len(want)); c.checked {
				WantError(t, err, nil, "checksum did not match")
			} else {
				Check(t, err)
			}
		})
	}
}

func TestWhatCannotBeReadBackIsNoMismatch(t *testing.T) {
	content := Noise(1, part+2000)
	etag := func(h http.Header, _ *http.Request) { h.Set("ETag", fmt.Sprintf(`"%x"`, md5.Sum(content))) }
	s := sumStore{[][]byte{content}, etag}.fixture(t, new(atomic.Int32))
	s.wantRead("key", content[:part+1000])
	start := s.Local(make([]byte, part)).All()
	Check(t, s.Copy(ferry.Concat(start, s.Local(make([]byte, 1000)).Strided(0, 1000, 0, 2)), s.object("key", len(content)).All()))
	writeOnly := Must(os.OpenFile(filepath.Join(t.TempDir(), "file"), os.O_WRONLY|os.O_CREATE, 0o600))
	dst := Must(s.Initiator.Attach(Must(file.New(writeOnly, file.Options{Write: true, Size: int64(len(content))}))))
	Check(t, errors.Join(s.Copy(dst.All(), s.object("key", len(content)).All()), writeOnly.Close()))
}

// The first GET fills a file, which is lost while the second is held back.
func TestACopyFailsIfItsDestinationIsLostBeforeTheCheck(t *testing.T) {
	content := Noise(1, part+2000)
	for kind, lose := range map[error]func(path string, f *file.File) error{
		ferry.ErrRange:  func(path string, _ *file.File) error { return os.Truncate(path, 0) },
		ferry.ErrClosed: func(_ string, f *file.File) error { return f.Close() },
	} {
		path := filepath.Join(t.TempDir(), "file")
		f := Must(file.Open(path, file.Options{Create: true, Size: part}))
		s := sumStore{[][]byte{content}, func(h http.Header, r *http.Request) {
			h.Set("ETag", fmt.Sprintf(`"%x"`, md5.Sum(content)))
			if strings.HasPrefix(r.Header.Get("Range"), fmt.Sprintf("bytes=%d-", part)) {
				Eventually(t, "the file to be filled", func() bool { return bytes.Equal(Must(os.ReadFile(path)), content[:part]) })
				Check(t, lose(path, f))
			}
		}}.fixture(t, new(atomic.Int32))
		dst := ferry.Concat(Must(s.Initiator.Attach(f)).All(), s.Local(make([]byte, 2000)).All())
		WantError(t, s.Copy(dst, s.object("key", len(content)).All()), kind, "cannot read the copy back")
	}
}

func TestVerifyReadsBackOnlyWhatWasNotHashed(t *testing.T) {
	const uploaded = 2 << 20 // so that the first GET holds whole parts, and the other two do not
	content := Noise(1, 5*uploaded)
	parts := slices.Collect(slices.Chunk(content, uploaded))
	var sums []byte
	for _, part := range parts {
		sums = append(sums, sumOf(md5.New(), part)...)
	}
	etag := func(h http.Header, _ *http.Request) { h.Set("ETag", fmt.Sprintf(`"%x-5"`, md5.Sum(sums))) }
	s := sumStore{parts, etag}.fixture(t, new(atomic.Int32))
	for _, damaged := range []int{0, 2 * uploaded, len(content) - 1} {
		object, memory, ctx := Must(s.bucket.Open(s.Ctx, "key")), make([]byte, len(content)), store.WithSnapshot(s.Ctx)
		src, dst := Must(s.Initiator.Attach(object)), s.Local(memory)
		for _, get := range [][2]int64{{0, 2 * uploaded}, {2 * uploaded, uploaded + 1}, {3*uploaded + 1, 2*uploaded - 1}} {
			Check(t, s.Initiator.Copy(ctx, dst.Range(get[0], get[1]), src.Range(get[0], get[1]), ferry.CopyOptions{}))
		}
		memory[damaged] ^= 1
		if err := object.Capabilities().Object.(store.Verifier).Verify(ctx, bytes.NewReader(memory), object.Size()); damaged == 0 {
			Check(t, err)
		} else {
			WantError(t, err, nil, "checksum did not match")
		}
	}
}

func TestASmallObjectIsCheckedWithoutAHeadWhateverItsExtent(t *testing.T) {
	var flips atomic.Int32
	s := intercepted(t, anyKind, func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			t.Errorf("a %s", r.Method)
		}
		flipping(http.MethodGet, &flips)(store, w, r)
	})
	s.Put("key", Noise(1, 100))
	object, memory := s.object("key", 1<<40), s.Local(make([]byte, 100))
	Check(t, s.Copy(memory.Range(0, 10), object.Range(5, 10)))
	flips.Store(1)
	WantError(t, s.Copy(memory.All(), object.Range(0, 100)), nil, "checksum did not match")
}

func TestAResumedDownloadIsChecked(t *testing.T) {
	var flips atomic.Int32
	s := intercepted(t, "GetObject", func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Range") != "" {
			flipping(http.MethodGet, &flips)(store, w, r)
		} else if respondInPart(store, w, r, 500) {
			panic(http.ErrAbortHandler)
		}
	})
	s.Put("key", Noise(1, 1000))
	s.wantRead("key", Noise(1, 1000))
	flips.Store(1)
	WantError(t, ErrOf(s.read("key", 1000)), nil, "checksum did not match")
}

// checksumHeaders returns the names of a request's headers that have to do with checksums.
func checksumHeaders(r *http.Request) (names []string) {
	for name := range r.Header {
		if strings.Contains(name, "Checksum") || name == "Content-Md5" || name == "X-Amz-Trailer" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// The store refuses trailers, which the SDK sends only by TLS, and like Object Lock any PUT without a checksum.
func TestEveryPutHasAChecksumInItsHeaders(t *testing.T) {
	var secure *httptest.Server
	server := s3test.Fake(t, func(store http.Handler) http.Handler {
		secure = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			names := checksumHeaders(r)
			if r.Method == http.MethodPut && (!slices.Contains(names, "Content-Md5") || slices.Contains(names, "X-Amz-Trailer")) {
				refuse(w, r, http.StatusForbidden, "Refused")
				return
			}
			store.ServeHTTP(w, r)
		}))
		return store
	})
	t.Cleanup(secure.Close)
	s := newFixture(t, server, func(c *s3.Config) { c.Endpoint, c.AWS.HTTPClient = secure.URL, secure.Client() })
	for _, size := range []int{0, 1000, part + 1} {
		Check(t, s.write("key", Noise(1, size)))
		WantBytes(t, s.Get("key"), Noise(1, size))
	}
	Check(t, ErrOf(s.bucket.Client().PutObject(s.Ctx, &sdk.PutObjectInput{Bucket: &s.Bucket, Key: new("empty")})))
}

func TestAStoreThatKnowsOnlyMD5IsAskedOnce(t *testing.T) {
	for _, size := range []int{1000, part + 1} {
		var refusals, flips atomic.Int32
		s := intercepted(t, anyKind, func(store http.Handler, w http.ResponseWriter, r *http.Request) {
			if strings.Contains(fmt.Sprint(checksumHeaders(r)), "Checksum") {
				refusals.Add(1)
				refuse(w, r, http.StatusBadRequest, "InvalidArgument")
				return
			}
			flipping(http.MethodPut, &flips)(store, w, r)
		})
		for seed := range byte(2) {
			flips.Store(1)
			Check(t, s.write("key", Noise(seed, size)))
			s.wantRead("key", Noise(seed, size))
			if n := refusals.Swap(0); (n > 0) != (seed == 0) {
				t.Errorf("%d refusals in round %d", n, seed)
			}
		}
	}
}

func TestTheSDKsSettingsTurnChecksumsOff(t *testing.T) {
	const required = "=when_required"
	for _, c := range []struct {
		variable     string
		forced       bool
		put, getting string
	}{
		{"AWS_REQUEST_CHECKSUM_CALCULATION" + required, false, "[]", "[X-Amz-Checksum-Mode]"},
		{"AWS_RESPONSE_CHECKSUM_VALIDATION" + required, false, "[Content-Md5 X-Amz-Checksum-Crc32]", "[]"},
		{"AWS_REQUEST_CHECKSUM_CALCULATION" + required, true, "[Content-Md5 X-Amz-Checksum-Crc32]", "[X-Amz-Checksum-Mode]"},
	} {
		var seen sync.Map
		server := s3test.Fake(t, func(store http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				seen.Store(r.Method, fmt.Sprint(checksumHeaders(r)))
				store.ServeHTTP(w, r)
			})
		})
		server.Setenv(t, c.variable)
		s := newFixture(t, server, func(config *s3.Config) { config.AWS, config.Checksums = nil, c.forced })
		Check(t, s.write("key", Noise(1, 10)))
		s.wantRead("key", Noise(1, 10))
		for method, want := range map[string]string{http.MethodPut: c.put, http.MethodGet: c.getting} {
			if got, _ := seen.Load(method); got != want {
				t.Errorf("%+v: %s has %v", c, method, got)
			}
		}
	}
}

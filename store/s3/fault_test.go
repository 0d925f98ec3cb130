package s3_test

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/s3"
)

// These tests intercept Ferry's requests to the fake store.

// An interceptor responds to a request, perhaps by way of the store.
type interceptor func(store http.Handler, w http.ResponseWriter, r *http.Request)

var oldObject = sync.OnceValue(func() []byte { return Noise(1, large) })

// intercepted returns a fixture whose object "key" holds Noise(1, large), and whose requests of one kind go to m.
func intercepted(t *testing.T, kind string, m interceptor, adjust ...func(*s3.Config)) *fixture {
	leaktest.During(t)
	server := s3test.Fake(t, intercepting(kind, m))
	server.Put("key", oldObject())
	return quickFixture(t, server, adjust...)
}

// anyKind stands for all requests.
const anyKind = "any"

// intercepting gives m the requests of one kind that a quickFixture makes.
func intercepting(kind string, m interceptor) func(http.Handler) http.Handler {
	return func(store http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.Contains(r.UserAgent(), "app/ferry") && (kind == anyKind || r.URL.Query().Get("x-id")+kindOf(r) == kind) {
				m(store, w, r)
			} else {
				store.ServeHTTP(w, r)
			}
		})
	}
}

// quickFixture makes three attempts, with hardly a pause.
func quickFixture(t *testing.T, server *s3test.Server, adjust ...func(*s3.Config)) *fixture {
	return newFixture(t, server, append([]func(*s3.Config){func(c *s3.Config) {
		c.AWS.AppID = "ferry"
		c.AWS.Retryer = func() aws.Retryer { return retry.AddWithMaxBackoffDelay(retry.NewStandard(), time.Millisecond) }
	}}, adjust...)...)
}

// kindOf names the requests that the SDK does not.
func kindOf(r *http.Request) string {
	switch {
	case r.Method == http.MethodHead:
		return "HeadObject"
	case r.URL.Query().Has("list-type"):
		return "ListObjectsV2"
	case r.Method != http.MethodPost:
		return ""
	case r.URL.Query().Has("uploads"):
		return "CreateMultipartUpload"
	default:
		return "CompleteMultipartUpload"
	}
}

// together holds each request until n have come, and counts them.
func together(n int32, count *atomic.Int32) interceptor {
	all := make(chan struct{})
	return func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		if count.Add(1) == n {
			close(all)
		}
		select {
		case <-all:
			store.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	}
}

// stalling takes in a request and never answers it. A GET gets the start of its body.
func stalling() (m interceptor, entered <-chan struct{}) {
	calls := make(chan struct{}, 100)
	return func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if r.Method == http.MethodGet {
			respondInPart(store, w, r, 1000)
		}
		calls <- struct{}{}
		<-r.Context().Done()
	}, calls
}

// blocking takes in each request, and passes it on only once it is released.
func blocking() (m interceptor, entered <-chan struct{}, release func()) {
	calls, released := make(chan struct{}, 100), make(chan struct{})
	return func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		r.Body = io.NopCloser(bytes.NewReader(Must(io.ReadAll(r.Body))))
		calls <- struct{}{}
		<-released
		store.ServeHTTP(w, r)
	}, calls, sync.OnceFunc(func() { close(released) })
}

// respondInPart reports whether any of the response is left out.
func respondInPart(store http.Handler, w http.ResponseWriter, r *http.Request, most int) bool {
	resp := httptest.NewRecorder()
	store.ServeHTTP(resp, r)
	return replay(w, resp, most)
}

func replay(w http.ResponseWriter, resp *httptest.ResponseRecorder, most int) (short bool) {
	for name, values := range resp.Header() {
		w.Header()[name] = values
	}
	w.WriteHeader(resp.Code)
	_, _ = w.Write(resp.Body.Next(most))
	_ = http.NewResponseController(w).Flush()
	return resp.Body.Len() > 0
}

func refuse(w http.ResponseWriter, r *http.Request, status int, code string) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.WriteHeader(status)
	_, _ = io.WriteString(w, "<Error><Code>"+code+"</Code><Message>no&#10;way</Message></Error>")
}

func TestEachPartIsOneRequestAndAllAreInFlightAtOnce(t *testing.T) {
	for kind, work := range map[string]func(s *fixture) error{
		"GetObject": func(s *fixture) error {
			return s.Copy(s.Local(make([]byte, large)).Blocks(100), s.object("key", large).Blocks(4096))
		},
		"UploadPart": func(s *fixture) error {
			return s.Copy(s.object("key", large).Blocks(4096), s.Local(make([]byte, large)).Blocks(100))
		},
		"HeadObject": func(s *fixture) error { return ErrOf(s.bucket.Sizes(s.Ctx, []string{"key", "a", "b"})) },
	} {
		t.Run(kind, func(t *testing.T) {
			var count atomic.Int32
			Check(t, work(intercepted(t, kind, together(3, &count))))
			if count.Load() != 3 {
				t.Errorf("%d requests", count.Load())
			}
		})
	}
}

func TestAReadNeverMixesVersions(t *testing.T) {
	for name, heedsIfMatch := range map[string]bool{"heeded": true, "ignored": false} {
		t.Run(name, func(t *testing.T) {
			var s *fixture
			var first sync.Once
			s = intercepted(t, "GetObject", func(store http.Handler, w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Range") == "bytes=0-0" {
					store.ServeHTTP(w, r)
					return
				}
				delayed := true
				first.Do(func() {
					old := httptest.NewRecorder()
					store.ServeHTTP(old, r)
					s.Put("key", Noise(2, large))
					delayed = replay(w, old, large)
				})
				if delayed && heedsIfMatch && r.Header.Get("If-Match") != "" {
					refuse(w, r, http.StatusPreconditionFailed, "PreconditionFailed")
				} else if delayed {
					store.ServeHTTP(w, r)
				}
			})
			object := Must(s.Initiator.Attach(Must(s.bucket.Open(s.Ctx, "key"))))
			// This fetches the checksum, whose HEAD could otherwise be the first to see the new version.
			Check(t, s.Copy(s.Local(make([]byte, 1)).All(), object.Range(0, 1)))
			WantError(t, s.Copy(s.Local(make([]byte, large)).All(), object.All()), ferry.ErrRevoked, "replaced", map[bool]string{true: "HTTP 412"}[heedsIfMatch])
		})
	}
}

func TestAStoreThatIgnoresRangesIsCaught(t *testing.T) {
	s := intercepted(t, "GetObject", func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Range")
		store.ServeHTTP(w, r)
	})
	WantError(t, s.Copy(s.Local(make([]byte, 9)).All(), s.object("key", large).Range(5, 9)), nil, "starts at offset 0, not 5")
}

func TestABodyThatBreaksIsResumedWhileItMakesProgress(t *testing.T) {
	var most atomic.Int32
	s := intercepted(t, "GetObject", func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		if respondInPart(store, w, r, int(most.Load())) {
			panic(http.ErrAbortHandler)
		}
	})
	memory := make([]byte, large)
	most.Store(1<<20 + 1)
	Check(t, s.Copy(s.Local(memory).All(), s.object("key", large).All()))
	WantBytes(t, memory, Noise(1, large))
	most.Store(0)
	WantError(t, s.Copy(s.Local(memory).All(), s.object("key", large).All()), io.ErrUnexpectedEOF, "broke off")
}

func TestARetriedPartIsReadFromItsStart(t *testing.T) {
	var seen sync.Map
	s := intercepted(t, "UploadPart", func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		if _, again := seen.LoadOrStore(r.URL.RawQuery, nil); again {
			store.ServeHTTP(w, r)
		} else {
			refuse(w, r, http.StatusServiceUnavailable, "SlowDown")
		}
	})
	Check(t, s.Copy(s.object("key", large).All(), s.Remote(Noise(2, large)).All()))
	WantBytes(t, s.Get("key"), Noise(2, large))
}

func (s *fixture) wantOldObject() {
	s.t.Helper()
	WantBytes(s.t, s.Get("key"), oldObject())
	s.wantNoUploads()
}

func TestARefusedUploadIsAbortedAndNotifiesNobody(t *testing.T) {
	for _, kind := range []string{"CreateMultipartUpload", "UploadPart", "CompleteMultipartUpload"} {
		t.Run(kind, func(t *testing.T) {
			s := intercepted(t, kind, func(_ http.Handler, w http.ResponseWriter, r *http.Request) {
				refuse(w, r, http.StatusInsufficientStorage, "StorageFull")
			})
			_, remote := s.theirs(large, "key")
			for _, err := range []error{
				s.Start(s.object("key", large).All(), s.Remote(make([]byte, large)).All(), "no").Wait(),
				s.Start(remote.All(), s.Local(make([]byte, large)).All(), "no").Wait(),
			} {
				WantError(t, err, nil, "StorageFull", "HTTP 507", "key")
				WantPlainText(t, err)
			}
			s.wantOldObject()
			s.WantNoNotification()
		})
	}
}

// Amazon sends the status and white space while it works, and only then the outcome.
func TestAnUploadIsNotCompleteOnItsStatusAlone(t *testing.T) {
	for rest, want := range map[string]string{"<Error><Code>InternalError</Code></Error>": "InternalError", "": "without a result"} {
		s := intercepted(t, "CompleteMultipartUpload", func(_ http.Handler, w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, xml.Header+"   "+rest)
		})
		WantError(t, s.Copy(s.object("key", large).All(), s.Local(make([]byte, large)).All()), nil, want)
		s.wantOldObject()
	}
}

// A failing store fails in its last bytes.
type failing struct{ reads *atomic.Int32 }

var errWornOut = errors.New("worn out")

func (failing) Size() int64  { return large }
func (failing) Close() error { return nil }

func (f failing) ReadAt(p []byte, off int64) (int, error) {
	if off+int64(len(p)) == large {
		f.reads.Add(1)
		return 0, errWornOut
	}
	return len(p), nil
}

func TestASourceThatFailsIsNamedAndNotRetried(t *testing.T) {
	for _, size := range []int64{large, 700_000} {
		s, source := intercepted(t, "none", nil), failing{new(atomic.Int32)}
		_, remote := s.theirs(large, "key")
		for _, dst := range []*ferry.Region{s.object("key", large), remote} {
			WantError(t, s.Copy(dst.Range(0, size), Must(s.Initiator.Attach(source)).Range(large-size, size)), errWornOut)
		}
		s.wantOldObject()
		if source.reads.Load() != 2 {
			t.Errorf("two copies tried it %d times", source.reads.Load())
		}
	}
}

func TestNothingWaitsOnAStoreThatHasStalled(t *testing.T) {
	if !Aside(t) {
		return
	}
	type transfer struct {
		*fixture
		object, memory *ferry.Region
		share          *ferry.Share
		request        *ferry.Request
		cancel         func()
	}
	for name, c := range map[string]struct {
		throughPeer bool
		end         func(transfer) error
		want        error
	}{
		"cancel":       {false, func(r transfer) error { r.cancel(); return nil }, context.Canceled},
		"request":      {false, func(r transfer) error { return r.request.Close() }, ferry.ErrClosed},
		"object":       {false, func(r transfer) error { return r.object.Close() }, ferry.ErrClosed},
		"memory":       {false, func(r transfer) error { return r.memory.Close() }, ferry.ErrClosed},
		"bucket":       {false, func(r transfer) error { return r.bucket.Close() }, ferry.ErrClosed},
		"agent":        {false, func(r transfer) error { return r.Initiator.Close() }, ferry.ErrClosed},
		"share":        {true, func(r transfer) error { return r.share.Close() }, ferry.ErrRevoked},
		"peer":         {true, func(r transfer) error { return r.Peer.Close() }, ferry.ErrClosed},
		"owners_agent": {true, func(r transfer) error { return r.Owner.Close() }, nil},
	} {
		for _, kind := range []string{"GetObject", "UploadPart"} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				stall, entered := stalling()
				s := intercepted(t, kind, stall)
				r := transfer{fixture: s, object: s.object("key", large), memory: Must(s.Initiator.Alloc(large))}
				if c.throughPeer {
					r.share, r.object = s.theirs(large, "key")
				}
				dst, src := r.memory.All(), r.object.All()
				if kind == "UploadPart" {
					dst, src = src, dst
				}
				ctx, cancel := context.WithCancel(context.Background())
				defer cancel()
				r.request, r.cancel = Must(s.Initiator.Prepare(dst, src)), cancel
				Check(t, r.request.Start(ctx, ferry.CopyOptions{}))
				for range 3 {
					Await(t, entered, "a request for each part")
				}
				WantPending(t, r.request.Done(), "the transfer") // by when it is waiting with the memory in hand

				Check(t, Await(t, Begin(func() error { return c.end(r) }), "closing"))
				WantError(t, Await(t, Begin(r.request.Wait), "the transfer"), c.want)
				Check(t, Await(t, Begin(s.Owner.Close), "the owner to close"))
				s.wantOldObject()
			})
		}
	}
}

// Were the copy to return first, the write could overwrite a later one.
func TestACancelledWriteWaitsForARequestThatMayTakeEffect(t *testing.T) {
	for kind, size := range map[string]int{"PutObject": 100, "CreateMultipartUpload": large, "CompleteMultipartUpload": large} {
		t.Run(kind, func(t *testing.T) {
			hold, entered, release := blocking()
			s := intercepted(t, kind, hold)
			defer release()
			request := s.Start(s.object("key", size).All(), s.Local(Noise(2, size)).All(), "")
			Await(t, entered, "the request")
			closed := Begin(request.Close)
			WantPending(t, closed, "Close")
			release()
			Check(t, Await(t, closed, "Close"))
			WantError(t, request.Wait(), ferry.ErrClosed)
			s.wantNoUploads()
			if kind == "CreateMultipartUpload" {
				s.wantOldObject()
			} else {
				WantBytes(t, s.Get("key"), Noise(2, size))
			}
		})
	}
}

func TestAWriteThatIsNotAnsweredHoldsBackOnlyLaterOnesToItsObject(t *testing.T) {
	if !Aside(t) {
		return
	}
	hold, entered, release := blocking()
	s := intercepted(t, "PutObject", hold, func(c *s3.Config) { c.StallTimeout = 1500 * time.Millisecond }) // which must not drop it
	defer release()
	first := s.Start(s.object("key", 5).All(), s.Local([]byte("first")).All(), "")
	Await(t, entered, "the request")
	Check(t, Await(t, Begin(first.Close), "the request to close"))
	WantError(t, first.Wait(), ferry.ErrClosed, "may yet be replaced")

	later := s.Start(s.object("key", 5).All(), s.Local([]byte("later")).All(), "")
	WantPending(t, entered, "the later write")
	other := s.Start(s.object("other", 5).All(), s.Local([]byte("other")).All(), "")
	Await(t, entered, "a write to another object")
	release()
	Check(t, errors.Join(later.Wait(), other.Wait()))
	WantBytes(t, s.Get("key"), []byte("later"))
}

func TestABucketClosesOverARequestThatIsNeverAnswered(t *testing.T) {
	if !Aside(t) {
		return
	}
	stall, entered := stalling()
	s := intercepted(t, "CompleteMultipartUpload", stall)
	request := s.Start(s.object("key", large).All(), s.Local(Noise(2, large)).All(), "")
	Await(t, entered, "the request")
	Check(t, Await(t, Begin(s.bucket.Close), "the bucket to close"))
	WantError(t, request.Wait(), ferry.ErrClosed, "an upload be left")
}

func TestAnUploadThatCannotBeAbortedIsNamed(t *testing.T) {
	s := intercepted(t, "AbortMultipartUpload", func(_ http.Handler, w http.ResponseWriter, r *http.Request) {
		refuse(w, r, http.StatusForbidden, "AccessDenied")
	})
	slow, entered, unblock := conformance.BlockedStore(t, large)
	request := s.Start(s.object("key", large).All(), Must(s.Initiator.Attach(slow)).All(), "")
	Await(t, entered, "the source to be read")
	closed := Begin(request.Close)
	WantPending(t, closed, "Close")
	unblock()
	WantError(t, request.Wait(), ferry.ErrClosed, "abort upload", "AccessDenied")
}

func TestAnObjectCanBeReadAfterAWriteWhoseResponseWasLost(t *testing.T) {
	s := intercepted(t, "PutObject", func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		store.ServeHTTP(httptest.NewRecorder(), r)
		refuse(w, r, http.StatusBadRequest, "Lost")
	})
	object, memory := Must(s.Initiator.Attach(Must(s.bucket.Open(s.Ctx, "key")))).Range(0, 3), make([]byte, 3)
	WantError(t, s.Copy(object, s.Local([]byte("new")).All()), nil, "Lost")
	Check(t, s.Copy(s.Local(memory).All(), object))
	WantBytes(t, memory, []byte("new"))
}

func TestAReadKeepsToItsVersionThoughItsOwnRegionIsWritten(t *testing.T) {
	s := newFixture(t, s3test.Fake(t, nil), func(c *s3.Config) { c.Concurrency = 1 })
	s.Put("key", Noise(1, large))
	slow, entered, unblock := conformance.BlockedStore(t, large)
	object := s.object("key", large)
	read := s.Start(Must(s.Initiator.Attach(slow)).All(), object.All(), "")
	Await(t, entered, "the first bytes")
	Check(t, s.Copy(object.All(), s.Local(Noise(2, large)).All()))
	unblock()
	WantError(t, read.Wait(), ferry.ErrRevoked, "replaced")
}

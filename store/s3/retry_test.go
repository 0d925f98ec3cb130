package s3_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/s3"
)

func shortStallTimeout(c *s3.Config) { c.StallTimeout = 100 * time.Millisecond }

// ownRetries undoes the quick retries of a fixture.
func ownRetries(c *s3.Config) { c.AWS.Retryer = nil }

// firstOnly gives m the first request, and the store the others.
func firstOnly(m interceptor) interceptor {
	var seen atomic.Bool
	return func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		if seen.Swap(true) {
			store.ServeHTTP(w, r)
		} else {
			m(store, w, r)
		}
	}
}

func TestARequestThatStallsIsTriedAgain(t *testing.T) {
	if !Aside(t) {
		return
	}
	read := func(s *fixture) error { return ErrOf(s.read("small", 1000)) }
	write := func(s *fixture) error { return s.write("small", Noise(1, 1000)) }
	// More than the sockets hold. Its sender is stuck in a write, and not waiting for the response.
	flood := func(s *fixture) error { return s.write("flood", make([]byte, 2*large)) }
	list := func(s *fixture) error {
		return ErrOf(s.bucket.Client().ListObjectsV2(s.Ctx, &sdk.ListObjectsV2Input{Bucket: &s.Bucket}))
	}
	for name, c := range map[string]struct {
		kind     string
		answered int // bytes of the body, or -1 for not even the status
		work     func(*fixture) error
	}{
		"head":         {"HeadObject", -1, func(s *fixture) error { return ErrOf(s.bucket.Open(s.Ctx, "small")) }},
		"get":          {"GetObject", -1, read},
		"get_body":     {"GetObject", 0, read},
		"listing_body": {"ListObjectsV2", 60, list},
		"put":          {"PutObject", -1, write},
		"put_body":     {"PutObject", -1, flood},
	} {
		t.Run(name, func(t *testing.T) {
			var stalls atomic.Int32
			s := intercepted(t, c.kind, func(store http.Handler, w http.ResponseWriter, r *http.Request) {
				switch {
				case stalls.Add(-1) >= 0:
					_, _ = r.Body.Read(make([]byte, 1))
					if c.answered >= 0 {
						respondInPart(store, w, r, c.answered)
					}
					<-t.Context().Done()
				case r.Method == http.MethodPut: // the fake takes too long over a large one
					_, _ = io.Copy(io.Discard, r.Body)
				default:
					store.ServeHTTP(w, r)
				}
			}, shortStallTimeout, func(c *s3.Config) { c.PartSize = 2 * large })
			s.Put("small", Noise(1, 1000))
			stalls.Store(100)
			WantError(t, c.work(s), nil, "no progress for 100ms")

			stalls.Store(1)
			Check(t, c.work(quickFixture(t, s.Server, shortStallTimeout, func(c *s3.Config) {
				quick := c.AWS.Retryer() // a busy machine may stall further attempts
				c.PartSize, c.AWS.Retryer = 2*large, func() aws.Retryer { return retry.AddWithMaxAttempts(quick, 50) }
			})))
		})
	}
}

func TestASlowSourceOrDestinationIsNoStall(t *testing.T) {
	if !Aside(t) {
		return
	}
	for _, kind := range []string{"GetObject", "PutObject"} {
		var requests atomic.Int32
		s := intercepted(t, kind, func(store http.Handler, w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			store.ServeHTTP(w, r)
		}, func(c *s3.Config) {
			c.StallTimeout = time.Second
			c.AWS.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired // so that the source is first read for the body
		})
		slow, entered, unblock := conformance.BlockedStore(t, 1<<20)
		dst, src := Must(s.Initiator.Attach(slow)).All(), s.object("key", 1<<20).All()
		if kind == "PutObject" {
			dst, src = src, dst
		}
		request := s.Start(dst, src, "")
		Await(t, entered, "the store to be in use")
		time.Sleep(1200 * time.Millisecond)
		unblock()
		Check(t, request.Wait())
		if requests.Load() != 1 {
			t.Errorf("%d requests of %s", requests.Load(), kind)
		}
	}
}

// The SDK by itself makes three attempts, and about 100 retries in all.
func TestABurstOfFailuresIsOutlasted(t *testing.T) {
	var seen sync.Map
	s := intercepted(t, "HeadObject", func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		if count, _ := seen.LoadOrStore(r.URL.Path, new(atomic.Int32)); count.(*atomic.Int32).Add(1) <= 3 {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		r.URL.Path = "/bucket/key"
		store.ServeHTTP(w, r)
	}, ownRetries)
	keys := make([]string, 64)
	for i := range keys {
		keys[i] = fmt.Sprint(i)
	}
	Check(t, ErrOf(s.bucket.Sizes(s.Ctx, keys)))
	if got := s.bucket.Client().Options().Retryer.MaxAttempts(); got != 10 {
		t.Errorf("%d attempts", got)
	}
	s.Setenv(t, "AWS_MAX_ATTEMPTS=2")
	if got := newBucket(t, s.Bucket, s3.Config{}).Client().Options().Retryer.MaxAttempts(); got != 2 {
		t.Errorf("%d attempts in spite of the setting", got)
	}
}

func TestFewerRequestsAreMadeAtOnceAfterA503(t *testing.T) {
	const objects = 16
	var arrived, retried atomic.Int32
	all := make(chan struct{})
	hold, entered, release := blocking()
	s := intercepted(t, "PutObject", func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		switch n := arrived.Add(1); {
		case n > objects:
			retried.Add(1)
			hold(store, w, r)
			return
		case n == objects:
			close(all)
		}
		select {
		case <-all:
			refuse(w, r, http.StatusServiceUnavailable, "SlowDown")
		case <-r.Context().Done():
		}
	})
	defer release()
	var lists []ferry.List
	for i := range objects {
		lists = append(lists, s.object(fmt.Sprint(i), 1).All())
	}
	request := s.Start(ferry.Concat(lists...), s.Local(Noise(1, objects)).All(), "")
	for range objects / 2 {
		Await(t, entered, "half of the requests")
	}
	WantPending(t, entered, "another request")
	s.wantRead("key", oldObject()) // reads are counted apart
	release()
	Check(t, request.Wait())
	if retried.Load() != objects {
		t.Errorf("%d retries", retried.Load())
	}
}

// A 503 to a lone request leaves room for one. That stream then asks for the object's checksum.
func TestAThrottledReadDoesNotWaitForItself(t *testing.T) {
	s := intercepted(t, "GetObject", firstOnly(func(_ http.Handler, w http.ResponseWriter, r *http.Request) {
		refuse(w, r, http.StatusServiceUnavailable, "SlowDown")
	}), func(c *s3.Config) { c.Concurrency = 1 })
	s.wantRead("key", oldObject())
}

func TestACompletionWhoseResponseWasLostIsASuccess(t *testing.T) {
	onEveryServer(t, func(t *testing.T, server *s3test.Server) {
		s := quickFixture(t, server.Behind(t, intercepting("CompleteMultipartUpload", firstOnly(func(store http.Handler, _ http.ResponseWriter, r *http.Request) {
			store.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}))))
		Check(t, s.write("key", Noise(2, part+1)))
		WantBytes(t, s.Get("key"), Noise(2, part+1))
	})
}

func TestAnUploadThatHasVanishedIsNotTakenForAnEarlierOne(t *testing.T) {
	var vanish atomic.Bool
	s := intercepted(t, "CompleteMultipartUpload", func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		if vanish.Swap(true) {
			refuse(w, r, http.StatusNotFound, "NoSuchUpload")
		} else {
			store.ServeHTTP(w, r)
		}
	})
	Check(t, s.write("key", Noise(2, part+1)))
	WantError(t, s.write("key", Noise(3, part+1)), nil, "no longer has the upload")
}

func TestAListingThatBreaksOffIsTriedAgain(t *testing.T) {
	s := intercepted(t, "ListObjectsV2", firstOnly(func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		respondInPart(store, w, r, 200)
		panic(http.ErrAbortHandler)
	}), ownRetries)
	if page := Must(s.bucket.Client().ListObjectsV2(s.Ctx, &sdk.ListObjectsV2Input{Bucket: &s.Bucket})); len(page.Contents) != 1 {
		t.Errorf("%d objects", len(page.Contents))
	}
}

func TestABadCertificateIsNotTriedAgain(t *testing.T) {
	var connections atomic.Int32
	server := httptest.NewUnstartedServer(nil)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		connections.Add(1)
		return nil, nil
	}}
	server.StartTLS()
	defer server.Close()
	bucket := newBucket(t, "bucket", (&s3test.Server{Endpoint: server.URL}).Config())
	WantError(t, ErrOf(bucket.Open(Context(t), "key")), nil, "certificate")
	if connections.Load() != 1 {
		t.Errorf("%d connections", connections.Load())
	}
}

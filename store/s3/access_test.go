package s3_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/s3test"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/s3"
)

// public lets anyone read, and only those who sign write.
func public(store http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "" && r.Method != http.MethodGet && r.Method != http.MethodHead {
			refuse(w, r, http.StatusForbidden, "AccessDenied")
			return
		}
		store.ServeHTTP(w, r)
	})
}

func TestAPublicBucketIsReadWithNoCredentials(t *testing.T) {
	server := s3test.Fake(t, public)
	server.Put("key", oldObject())
	server.Setenv(t, "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=") // which also turns off the instance metadata service
	s := newFixture(t, server, func(c *s3.Config) { c.AWS = nil })
	s.wantRead("key", oldObject())
	Check(t, ErrOf(s.bucket.Client().ListObjectsV2(s.Ctx, &sdk.ListObjectsV2Input{Bucket: &s.Bucket})))
	WantError(t, s.write("key", Noise(2, 10)), ferry.ErrDenied, "no AWS credentials were found", "AWS_PROFILE")
}

var errNoRole = errors.New("no role")

// A role is a fake instance metadata service, and makes no request.
type role struct {
	attached atomic.Bool
	asked    atomic.Int32
}

func (r *role) GetMetadata(context.Context, *imds.GetMetadataInput, ...func(*imds.Options)) (*imds.GetMetadataOutput, error) {
	r.asked.Add(1)
	if !r.attached.Load() {
		return nil, errNoRole
	}
	const both = `{"Code": "Success", "AccessKeyId": "a", "SecretAccessKey": "b"}` // the role's name, and its keys
	return &imds.GetMetadataOutput{Content: io.NopCloser(strings.NewReader(both))}, nil
}

func TestARoleIsLookedForAgainOnlyAfterADenial(t *testing.T) {
	var r role
	server := s3test.Fake(t, public)
	server.Put("key", Noise(1, 10))
	s := newFixture(t, server, func(c *s3.Config) {
		c.AWS.Credentials = ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = &r })
	})
	s.wantRead("key", Noise(1, 10))
	s.wantRead("key", Noise(1, 10))
	if r.asked.Load() != 1 {
		t.Errorf("it was asked %d times", r.asked.Load())
	}
	WantError(t, s.write("key", Noise(2, 10)), ferry.ErrDenied)
	r.attached.Store(true)
	Check(t, s.write("key", Noise(2, 10)))
	r.attached.Store(false)
	WantError(t, ErrOf(s.read("key", 10)), errNoRole)
}

func TestCredentialsThatCannotBeHadAreAnError(t *testing.T) {
	expired := errors.New("the login has expired")
	s := newFixture(t, s3test.Fake(t, nil), func(c *s3.Config) {
		c.AWS.Credentials = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return aws.Credentials{}, expired })
	})
	WantError(t, ErrOf(s.read("key", 10)), expired)
}

// regional is the HTTP client of a store that has a host for each region, as Amazon's does. It makes no connection.
type regional struct {
	store     http.Handler
	status    int
	region    string
	misplaced *atomic.Int32
}

func (c regional) Do(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	if r.Body == nil {
		r.Body = http.NoBody
	}
	if r.URL.Host == "bucket.s3.eu-west-3.amazonaws.com" && strings.Contains(r.Header.Get("Authorization"), "/eu-west-3/s3/") {
		r = r.Clone(r.Context())
		r.URL.Path = "/bucket" + r.URL.Path
		r.Header.Set("Content-Length", strconv.FormatInt(r.ContentLength, 10))
		c.store.ServeHTTP(w, r)
	} else {
		c.misplaced.Add(1)
		w.Header().Set("X-Amz-Bucket-Region", c.region)
		refuse(w, r, c.status, "PermanentRedirect")
	}
	return w.Result(), nil
}

func TestAnotherRegionIsFollowed(t *testing.T) {
	var store http.Handler
	server := s3test.Fake(t, func(h http.Handler) http.Handler { store = h; return h })
	server.Put("key", Noise(1, 10))
	elsewhere := func(status int, region string, misplaced *atomic.Int32) *fixture {
		return newFixture(t, server, func(c *s3.Config) { c.Endpoint, c.AWS.HTTPClient = "", regional{store, status, region, misplaced} })
	}
	for _, status := range []int{http.StatusMovedPermanently, http.StatusTemporaryRedirect, http.StatusBadRequest} {
		for name, first := range map[string]func(*fixture) error{
			"open":  func(s *fixture) error { return ErrOf(s.bucket.Open(s.Ctx, "key")) },
			"write": func(s *fixture) error { return s.write("key", Noise(1, 10)) },
		} {
			var misplaced atomic.Int32
			s := elsewhere(status, "eu-west-3", &misplaced)
			Check(t, first(s))
			s.wantRead("key", Noise(1, 10))
			if misplaced.Load() != 1 {
				t.Errorf("%s, %d: %d requests went to the wrong region", name, status, misplaced.Load())
			}
		}
	}
	for region, want := range map[string]int32{"us-east-1": 1, "eu-west-1": 2, "example.com/": 1} {
		var misplaced atomic.Int32
		WantError(t, ErrOf(elsewhere(http.StatusMovedPermanently, region, &misplaced).read("key", 10)), nil, "another region")
		if misplaced.Load() != want {
			t.Errorf("%q: %d requests", region, misplaced.Load())
		}
	}
}

func TestWritingNeedsOnlyPutAndReadingOnlyGet(t *testing.T) {
	var writing atomic.Bool
	s := intercepted(t, anyKind, func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		if writes := r.Method == http.MethodPut || r.Method == http.MethodPost; writing.Load() && !writes {
			t.Errorf("a write has made a %s", r.Method)
		} else if r.Method == http.MethodHead {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		store.ServeHTTP(w, r)
	})
	for _, size := range []int{0, 10, part + 1} {
		writing.Store(true)
		Check(t, s.write("key", Noise(2, size)))
		writing.Store(false)
		s.wantRead("key", Noise(2, size))
	}
}

func TestTheClientCanPresign(t *testing.T) {
	s := newFixture(t, s3test.Fake(t, nil))
	signed := Must(sdk.NewPresignClient(s.bucket.Client()).PresignPutObject(s.Ctx, &sdk.PutObjectInput{Bucket: &s.Bucket, Key: new("key")}))
	if len(signed.SignedHeader) != 1 {
		t.Errorf("the URL needs more headers than Host: %v", signed.SignedHeader)
	}
}

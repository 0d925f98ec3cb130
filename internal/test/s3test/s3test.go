// Package s3test gives tests a bucket of their own on loopback, in a fake store or a real one.
package s3test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/s3"
)

// The keys that .ci/seaweedfs gives the real store. The fake one takes any.
const (
	AccessKey = "ferry-test"
	SecretKey = "ferry-test-secret"
)

const (
	region           = "us-east-1"
	endpointVariable = "FERRY_TEST_S3_ENDPOINT"
)

// A Server is a store with one new bucket.
type Server struct {
	Endpoint, Bucket string
	// Client reaches the store without Ferry.
	Client *sdk.Client
}

// Fake starts a store in this process, behind wrap unless that is nil.
func Fake(t testing.TB, wrap func(http.Handler) http.Handler) *Server {
	backend := s3mem.New()
	Check(t, backend.CreateBucket("bucket"))
	handler := gofakes3.New(summing{backend}).Server()
	if wrap != nil {
		handler = wrap(handler)
	}
	return newServer(serve(t, handler), "bucket")
}

// summing keeps CRC32s as Amazon does. The fake by itself gives an object that of the one that it replaces.
type summing struct{ *s3mem.Backend }

func (s summing) PutObject(bucket, key string, headers map[string]string, body io.Reader, size int64, conditions *gofakes3.PutConditions) (gofakes3.PutObjectResult, error) {
	const name = "X-Amz-Checksum-Crc32"
	content, err := gofakes3.ReadAll(body, size)
	if err != nil {
		return gofakes3.PutObjectResult{}, err
	}
	if headers["X-Amz-Checksum-Type"] == "FULL_OBJECT" {
		headers[name] = base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(content)))
	} else if _, given := headers[name]; !given {
		headers[name] = ""
	}
	return s.Backend.PutObject(bucket, key, headers, bytes.NewReader(content), size, conditions)
}

// Behind returns the same store by way of a proxy, which wrap is put in front of. Its Client goes direct.
func (s *Server) Behind(t testing.TB, wrap func(http.Handler) http.Handler) *Server {
	proxy := httputil.NewSingleHostReverseProxy(Must(url.Parse(s.Endpoint)))
	proxy.Transport, proxy.ErrorLog = &http.Transport{DisableKeepAlives: true, DisableCompression: true}, log.New(io.Discard, "", 0)
	return &Server{Endpoint: serve(t, wrap(proxy)), Bucket: s.Bucket, Client: s.Client}
}

func serve(t testing.TB, handler http.Handler) (endpoint string) {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // it complains of every request that is cut short
	server.Start()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

// Real makes a bucket in the store that .ci/seaweedfs has started, or skips the test.
func Real(t testing.TB) *Server {
	endpoint := os.Getenv(endpointVariable)
	if !strings.HasPrefix(endpoint, "http://127.0.0.1:") {
		Lacks(t, "S3 server on loopback", errors.New("run the tests under .ci/seaweedfs, which sets "+endpointVariable))
	}
	s := newServer(endpoint, "test-"+strings.ToLower(rand.Text()))
	Must(s.Client.CreateBucket(Context(t), &sdk.CreateBucketInput{Bucket: &s.Bucket}))
	t.Cleanup(func() { Check(t, s.Remove()) })
	return s
}

// Remove deletes a real bucket, which SeaweedFS does with its objects, and MinIO if it is told to.
func (s *Server) Remove() error {
	force := sdk.WithAPIOptions(smithyhttp.SetHeaderValue("X-Minio-Force-Delete", "true"))
	return ErrOf(s.Client.DeleteBucket(context.Background(), &sdk.DeleteBucketInput{Bucket: &s.Bucket}, force))
}

func newServer(endpoint, bucket string) *Server {
	s := &Server{Endpoint: endpoint, Bucket: bucket}
	s.Client = sdk.NewFromConfig(*s.Config().AWS, func(o *sdk.Options) {
		o.BaseEndpoint, o.UsePathStyle = &endpoint, true
		o.HTTPClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	})
	return s
}

// Config returns settings that read nothing from the environment.
func (s *Server) Config() s3.Config {
	keys := credentials.NewStaticCredentialsProvider(AccessKey, SecretKey, "")
	return s3.Config{Endpoint: s.Endpoint, AWS: &aws.Config{Region: region, Credentials: keys}}
}

// Env returns the variables that point the SDK's usual configuration at the store, and at nothing else.
// They allow three attempts, so that a failure is quick.
func (s *Server) Env() []string {
	return []string{
		"AWS_ENDPOINT_URL=" + s.Endpoint, "AWS_ENDPOINT_URL_S3=" + s.Endpoint, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=false",
		"AWS_REGION=" + region, "AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + SecretKey, "AWS_SESSION_TOKEN=",
		"AWS_EC2_METADATA_DISABLED=true", "AWS_PROFILE=", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"AWS_MAX_ATTEMPTS=3", "AWS_REQUEST_CHECKSUM_CALCULATION=", "AWS_RESPONSE_CHECKSUM_VALIDATION=",
		"AWS_WEB_IDENTITY_TOKEN_FILE=", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=", "AWS_CONTAINER_CREDENTIALS_FULL_URI=",
	}
}

// Setenv gives this process the variables of Env, and then more, until the test ends.
func (s *Server) Setenv(t testing.TB, more ...string) {
	for _, variable := range append(s.Env(), more...) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

// Put makes an object.
func (s *Server) Put(key string, content []byte) {
	unhashed := sdk.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware) // hashing costs more than sending
	Must(s.Client.PutObject(context.Background(), &sdk.PutObjectInput{Bucket: &s.Bucket, Key: &key, Body: bytes.NewReader(content)}, unhashed))
}

// Get returns an object's bytes. It must exist.
func (s *Server) Get(key string) []byte {
	out := Must(s.Client.GetObject(context.Background(), &sdk.GetObjectInput{Bucket: &s.Bucket, Key: &key}))
	defer func() { _ = out.Body.Close() }()
	content := make([]byte, *out.ContentLength)
	Must(io.ReadFull(out.Body, content))
	return content
}

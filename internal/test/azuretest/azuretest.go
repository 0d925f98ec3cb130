// Package azuretest gives tests a container of their own in the Azurite that .ci/azurite has started on loopback.
package azuretest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	sdk "github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/azure"
)

// variable has a connection string that ends in its BlobEndpoint.
const variable = "FERRY_TEST_AZURE"

// A Server is an account with one new container.
type Server struct {
	// Keys is the connection string without its endpoint.
	Keys, Endpoint, Container string
	// Client reaches the container without Ferry.
	Client *sdk.Client
}

// New makes a container, or skips the test.
func New(t testing.TB) *Server {
	keys, endpoint, _ := strings.Cut(os.Getenv(variable), ";BlobEndpoint=")
	if !strings.HasPrefix(endpoint, "http://127.0.0.1:") {
		Lacks(t, "Azurite on loopback", errors.New("run the tests under .ci/azurite, which sets "+variable))
	}
	s := &Server{Keys: keys, Endpoint: endpoint, Container: "test-" + strings.ToLower(rand.Text())}
	plain := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}}
	s.Client = Must(sdk.NewClientFromConnectionString(s.ConnectionString(), s.Container, &sdk.ClientOptions{ClientOptions: policy.ClientOptions{Transport: plain}}))
	Must(s.Client.Create(Context(t), nil))
	t.Cleanup(func() { Check(t, ErrOf(s.Client.Delete(context.Background(), nil))) })
	return s
}

// Behind returns the same container by way of a proxy, which gives each request to intercept. Its Client goes direct.
func (s *Server) Behind(t testing.TB, intercept func(store http.Handler, w http.ResponseWriter, r *http.Request)) *Server {
	account, quiet := Must(url.Parse(s.Endpoint)), log.New(io.Discard, "", 0)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: account.Scheme, Host: account.Host})
	proxy.Transport, proxy.ErrorLog = &http.Transport{DisableKeepAlives: true, DisableCompression: true}, quiet
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Expect") // this server answers it
		intercept(proxy, w, r)
	}))
	server.Config.ErrorLog = quiet
	server.Start()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return &Server{s.Keys, server.URL + account.Path, s.Container, s.Client}
}

// ConnectionString returns one with the account's key.
func (s *Server) ConnectionString() string { return s.Keys + ";BlobEndpoint=" + s.Endpoint }

// WithSAS returns a connection string whose SAS token has these rights, such as "rwl", to the container.
func (s *Server) WithSAS(rights string) string {
	has := func(right rune) bool { return strings.ContainsRune(rights, right) }
	signed := Must(s.Client.GetSASURL(sas.ContainerPermissions{Read: has('r'), Write: has('w'), List: has('l')}, time.Now().Add(time.Hour), nil))
	return "BlobEndpoint=" + s.Endpoint + ";SharedAccessSignature=" + Must(url.Parse(signed)).RawQuery
}

// Config returns settings that take no account from the environment. They allow three attempts, with hardly a pause.
func (s *Server) Config() azure.Config {
	return azure.Config{
		ConnectionString: s.ConnectionString(),
		Options:          policy.ClientOptions{Retry: policy.RetryOptions{MaxRetries: 2, RetryDelay: time.Millisecond}},
	}
}

// Env returns the variables that name the account, ahead of any others.
func (s *Server) Env() []string {
	return []string{"AZURE_STORAGE_CONNECTION_STRING=" + s.ConnectionString(), "AZURE_CA_BUNDLE="}
}

// Put makes a blob.
func (s *Server) Put(name string, content []byte) {
	Must(s.Client.NewBlockBlobClient(name).Upload(context.Background(), streaming.NopCloser(bytes.NewReader(content)), nil))
}

// Get returns a blob's bytes. It must exist.
func (s *Server) Get(name string) []byte {
	out := Must(s.Client.NewBlobClient(name).DownloadStream(context.Background(), nil))
	defer func() { _ = out.Body.Close() }()
	content := make([]byte, *out.ContentLength)
	Must(io.ReadFull(out.Body, content))
	return content
}

// Names lists the container's blobs.
func (s *Server) Names() (names []string) {
	for pages := s.Client.NewListBlobsFlatPager(nil); pages.More(); {
		for _, item := range Must(pages.NextPage(context.Background())).Segment.BlobItems {
			names = append(names, *item.Name)
		}
	}
	return names
}

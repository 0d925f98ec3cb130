package azure_test

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	azlog "github.com/Azure/azure-sdk-for-go/sdk/azcore/log"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/azure"
)

// These tests need no Azurite. None leaves the credential to the SDK, which would look for a managed identity.

// secret is valid as a key and as a signature.
const secret = "aHVudGVyMmh1bnRlcjIh"

func wantNoSecret(t *testing.T, err error, secrets ...string) {
	t.Helper()
	for _, s := range secrets {
		if strings.Contains(fmt.Sprintf("%v %+v", err, err), s) {
			t.Errorf("%q has the secret", err)
		}
	}
}

// setAccount leaves only these of the account's variables set.
func setAccount(t *testing.T, variables ...string) {
	for _, name := range []string{"CONNECTION_STRING", "ACCOUNT_URL", "ACCOUNT", "KEY", "SAS_TOKEN"} {
		t.Setenv("AZURE_STORAGE_"+name, "")
	}
	t.Setenv("AZURE_CA_BUNDLE", "")
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv("AZURE_STORAGE_"+name, value)
	}
}

func TestTheAccountIsFoundAsPeopleWriteIt(t *testing.T) {
	const keys, public = "AccountName=mine;AccountKey=" + secret, "https://mine.blob.core.windows.net/box"
	for _, c := range []struct {
		want      string
		variables []string
	}{
		{public, []string{"CONNECTION_STRING=DefaultEndpointsProtocol=https;" + keys + ";EndpointSuffix=core.windows.net", "ACCOUNT=other"}},
		{public, []string{"CONNECTION_STRING=\ufeff\"accountname = mine; ACCOUNTKEY=" + secret + ";\"\r\n"}},
		{"https://mine.blob.core.chinacloudapi.cn/box", []string{"CONNECTION_STRING=" + keys + ";EndpointSuffix=core.chinacloudapi.cn"}},
		{"http://127.0.0.1:1/mine/box", []string{"CONNECTION_STRING=BlobEndpoint=http://127.0.0.1:1/mine/"}},
		{public + "?sig=a%2Bb&sp=r", []string{"ACCOUNT_URL=https://mine.blob.core.windows.net/?sp=r&sig=a%2Bb\n", "ACCOUNT=other"}},
		{public + "?sig=x", []string{"ACCOUNT=mine", "SAS_TOKEN=?sig=x"}},
		{public, []string{"ACCOUNT=mine", "KEY=" + secret + "\n"}},
	} {
		setAccount(t, c.variables...)
		if got := Closing(t, Must(azure.NewContainer("box", azure.Config{}))).Client().URL(); got != c.want { // it makes no request
			t.Errorf("%q gives %s", c.variables, got)
		}
	}
}

func TestBadSettingsAreRefusedWithoutTheirSecrets(t *testing.T) {
	setAccount(t)
	good := "BlobEndpoint=http://127.0.0.1:1/mine;AccountName=mine;AccountKey=" + secret
	for cause, config := range map[string]azure.Config{
		"set AZURE_STORAGE_CONNECTION_STRING": {},
		"NAME=VALUE":                          {ConnectionString: secret},
		"neither an AccountName":              {ConnectionString: "AccountKey=" + secret},
		"no AccountName":                      {ConnectionString: "BlobEndpoint=http://127.0.0.1:1;AccountKey=" + secret},
		"letters and digits":                  {ConnectionString: "AccountName=a/" + secret},
		"not base64":                          {ConnectionString: good + "!"},
		"must be a URL":                       {AccountURL: "http://127.0.0.1:x/?sig=" + secret},
		"lacks its sig":                       {AccountURL: "http://127.0.0.1:1/?sv=" + secret},
		"only by HTTPS":                       {AccountURL: "http://127.0.0.1:1", Credential: fixedToken{}},
		"no PEM certificate":                  {ConnectionString: good, CABundle: TempFile(t, "ca.pem", "text")},
		"PartSize":                            {ConnectionString: good, PartSize: 4001 << 20},
		"Concurrency":                         {ConnectionString: good, Concurrency: -1},
	} {
		err := ErrOf(azure.NewContainer("box", config))
		WantError(t, err, nil, cause)
		wantNoSecret(t, err, secret)
	}
	for _, name := range []string{"", "ab", "Box", "a--b", "box/..", "box?sig=" + secret} {
		err := ErrOf(azure.NewContainer(name, azure.Config{ConnectionString: good}))
		WantError(t, err, nil, "lower-case")
		wantNoSecret(t, err, secret)
	}

	container := Closing(t, Must(azure.NewContainer("box", azure.Config{ConnectionString: good})))
	for _, name := range []string{"..", "../other/name", "a/./b", `a\b`, "a."} {
		WantError(t, ErrOf(container.Blob(name, 1)), nil, "take it for another")
	}
	Must(container.Blob(strings.Repeat("名", 1024), 1))
	WantError(t, ErrOf(container.Blob(strings.Repeat("n", 1025), 1)), ferry.ErrLimit, "1025 characters")
	WantError(t, ErrOf(container.Blob("name", 1<<48)), ferry.ErrLimit, "50,000 blocks")
}

func TestNoErrorOrLogHasTheSASToken(t *testing.T) {
	setAccount(t)
	logs := make(chan string, 1000)
	azlog.SetListener(func(_ azlog.Event, message string) { logs <- message })
	defer azlog.SetListener(nil)
	for cause, handler := range map[string]http.HandlerFunc{
		"EOF":         func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"no progress": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"HTTP 307":    func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Location", "/other"); w.WriteHeader(307) },
		"has expired": func(w http.ResponseWriter, _ *http.Request) { refuse(w, 403, "AuthenticationFailed") },
		"HTTP 400": func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, r.URL.RawQuery, 400)
		},
	} {
		server := httptest.NewServer(handler)
		config := azure.Config{ConnectionString: "BlobEndpoint=" + server.URL + ";SharedAccessSignature=sp=r&sig=" + secret}
		config.Options.Retry.MaxRetries = -1
		if cause == "no progress" {
			config.StallTimeout = Pause
		}
		container := Must(azure.NewContainer("box", config))
		err := ErrOf(Must(container.Blob("name", 1)).ReadAt(make([]byte, 1), 0))
		Check(t, container.Close())
		server.Close()
		WantError(t, err, nil, cause)
		wantNoSecret(t, err, secret)
		wantNoSecret(t, errors.New(<-logs), secret)
		for len(logs) > 0 {
			wantNoSecret(t, errors.New(<-logs), secret)
		}
	}
}

type fixedToken struct{ err error }

func (f fixedToken) GetToken(context.Context, policy.TokenRequestOptions) (azcore.AccessToken, error) {
	return azcore.AccessToken{Token: secret, ExpiresOn: time.Now().Add(time.Hour)}, f.err
}

func TestATokenGoesOnlyToATrustedServer(t *testing.T) {
	setAccount(t)
	var connections atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer "+secret {
			w.Header().Set("Content-Length", "7")
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.StartTLS()
	defer server.Close()
	open := func(credential fixedToken) (*azure.Blob, error) {
		config := azure.Config{ConnectionString: "BlobEndpoint=" + server.URL, Credential: credential}
		return Closing(t, Must(azure.NewContainer("box", config))).Open(Context(t), "name")
	}
	WantError(t, ErrOf(open(fixedToken{errors.New("logged out")})), ferry.ErrDenied, "az login", "logged out")
	WantError(t, ErrOf(open(fixedToken{})), nil, "certificate")
	if connections.Load() != 1 {
		t.Errorf("a bad certificate was tried %d times", connections.Load())
	}
	t.Setenv("AZURE_CA_BUNDLE", TempFile(t, "ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	if size := Must(open(fixedToken{})).Size(); size != 7 {
		t.Errorf("got %d bytes", size)
	}
}

package azure

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	sdk "github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/driver/azureerror"
	"github.com/ferry-xfer/ferry/internal/objectstore"
)

func (c *Container) newClient(cfg Config) (*sdk.Client, error) {
	a, err := findAccount(cfg)
	if err != nil {
		return nil, err
	}
	options := &sdk.ClientOptions{ClientOptions: cfg.Options}
	if options.Transport == nil {
		roots, err := readCertificates(cmp.Or(cfg.CABundle, getenv("AZURE_CA_BUNDLE")))
		if err != nil {
			return nil, err
		}
		options.Transport = c.newHTTPClient(roots)
	}
	options.Retry, options.Transport = c.retry, newTransport(c.shared, options.Transport)

	address := a.url.JoinPath(c.name).String()
	switch {
	case a.key != "":
		key, err := sdk.NewSharedKeyCredential(a.name, a.key)
		if err != nil {
			return nil, errors.New("the account key is not base64")
		}
		return sdk.NewClientWithSharedKeyCredential(address, key, options)
	case a.url.RawQuery != "" || (a.unsigned && cfg.Credential == nil):
		return sdk.NewClientWithNoCredential(address, options)
	case a.url.Scheme != "https" && !options.InsecureAllowCredentialWithHTTP:
		return nil, errors.New("an http:// account needs a connection string or a SAS token, since an identity's token is sent only by HTTPS")
	case cfg.Credential == nil:
		cfg.Credential, err = azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{
			ClientOptions: policy.ClientOptions{Cloud: options.Cloud, Transport: c.shared.WatchStalls(c.newHTTPClient(nil), isCommit)},
		})
		if err != nil {
			return nil, err
		}
	}
	return sdk.NewClient(address, identity{cfg.Credential}, options)
}

// An identity makes the lack of a token [ferry.ErrDenied].
type identity struct{ azcore.TokenCredential }

func (i identity) GetToken(ctx context.Context, options policy.TokenRequestOptions) (azcore.AccessToken, error) {
	token, err := i.TokenCredential.GetToken(ctx, options)
	if err != nil && ctx.Err() == nil {
		err = errs.New(objectstore.ErrCredentials, "no Azure identity gave a token; run az login, or set AZURE_STORAGE_CONNECTION_STRING: %w", err)
	}
	return token, err
}

// readCertificates returns nil, which stands for the system's, if there is no path.
func readCertificates(path string) (roots *x509.CertPool, err error) {
	if path != "" {
		pem, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("the CA bundle: %w", err)
		}
		roots = x509.NewCertPool()
		if !roots.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("the CA bundle %q has no PEM certificate", path)
		}
	}
	return roots, nil
}

func (c *Container) newHTTPClient(roots *x509.CertPool) *http.Client {
	t := &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots},
		IdleConnTimeout: 90 * time.Second, ExpectContinueTimeout: time.Second,
	}
	c.shared.Track(t, new(net.Dialer))
	// A redirect would give the SAS token to another host, as the referrer.
	return &http.Client{Transport: t, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

// withDefaults gives a request as many attempts as one to S3 has.
func withDefaults(o policy.RetryOptions) policy.RetryOptions {
	o.MaxRetries, o.RetryDelay, o.MaxRetryDelay = cmp.Or(o.MaxRetries, 9), cmp.Or(o.RetryDelay, 200*time.Millisecond), cmp.Or(o.MaxRetryDelay, 20*time.Second)
	if o.ShouldRetry == nil && o.StatusCodes == nil {
		o.ShouldRetry = isRetryable
	}
	return o
}

func isRetryable(response *http.Response, err error) bool {
	if err == nil {
		return azureerror.IsTransientStatus(response.StatusCode)
	}
	if errors.As(err, new(azureerror.Unanswered)) {
		return azureerror.IsTransient(err)
	}
	return true // such as a listing that breaks off
}
